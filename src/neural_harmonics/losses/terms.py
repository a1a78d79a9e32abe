"""A loss is written as its named terms, so that training can show each of them."""

import functools
import inspect
from collections.abc import Callable
from typing import Any, Concatenate, ParamSpec, cast

import torch
from torch import Tensor

from neural_harmonics.errors import require

Terms = dict[str, Tensor]
Settings = ParamSpec("Settings")

LOSS_TERM = "loss_term"


def summed(
    formula: Callable[Concatenate[Tensor, Settings], Terms],
) -> Callable[Concatenate[Tensor, Settings], Tensor]:
    """Turn a function that returns weighted terms into the loss that is their sum."""

    @functools.wraps(formula)
    def loss(views: Tensor, *args: Settings.args, **settings: Settings.kwargs) -> Tensor:
        return evaluate(formula, views, *args, **settings)["loss"]

    signature = inspect.signature(formula).replace(return_annotation=Tensor)
    loss.__dict__.update(formula=formula, __signature__=signature)
    return cast(Callable[Concatenate[Tensor, Settings], Tensor], loss)


def evaluate(
    loss: Callable[..., Tensor | Terms], views: Tensor, *args: Any, **settings: Any
) -> Terms:
    """Return the total under "loss", beside the terms if `loss` has any."""
    require(
        views.ndim == 3 and min(views.shape[:2]) >= 2 and views.shape[2] >= 1,
        "The shape of views",
        tuple(views.shape),
        "(a, B, d) with at least 2 views of at least 2 images",
    )
    formula = getattr(loss, "formula", loss)
    # The penalties are small differences of large sums, which half precision cannot hold.
    with torch.autocast(views.device.type, enabled=False):
        result = formula(
            views.to(torch.promote_types(views.dtype, torch.float32)), *args, **settings
        )
    return totalled(result)


def totalled(result: Tensor | Terms) -> Terms:
    if isinstance(result, Tensor):
        return {"loss": result}
    total = torch.stack(list(result.values())).sum()
    if result.keys() == {"loss"}:
        return {"loss": total}
    # The total has the name "loss", so a term of that name must not take its place.
    return {"loss": total} | {LOSS_TERM if k == "loss" else k: v for k, v in result.items()}


def mean_over_partners(views: Tensor, targets: Tensor) -> Tensor:
    """The mean inner product of a view (a, B, d) with the target (b, B, d) of a different view.

    The targets are those of the first b views.
    """
    every = (views.sum(0) * targets.sum(0)).sum()
    own = (views[: len(targets)] * targets).sum()
    return (every - own) / ((len(views) - 1) * len(targets) * views.shape[1])
