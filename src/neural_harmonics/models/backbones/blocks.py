"""Finding a transformer's blocks, so that only the last of them need be trained."""

from itertools import takewhile

from torch import nn


def transformer_blocks(network: nn.Module) -> list[nn.Module]:
    """Return the innermost listed layers that attend, in order. A convnet has none."""
    members = [
        member
        for module in network.modules()
        if isinstance(module, nn.ModuleList | nn.Sequential)
        for member in module.children()
        if any(map(_attends, member.modules())) and not _attends(member)
    ]
    known = set(members)
    return [block for block in members if known.intersection(block.modules()) == {block}]


def parameters_before(network: nn.Module, last_blocks: int) -> list[nn.Parameter]:
    """Return the parameters that precede the last blocks. The final norm is not among them."""
    first = next(transformer_blocks(network)[-last_blocks:][0].parameters())
    return list(takewhile(lambda parameter: parameter is not first, network.parameters()))


def _attends(module: nn.Module) -> bool:
    # The libraries share no base class for attention, and name its projections in these ways.
    return any(hasattr(module, name) for name in ("qkv", "query", "q_proj", "in_proj_weight"))
