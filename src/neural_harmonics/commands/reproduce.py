"""`harmonics reproduce`."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal

from neural_harmonics.commands.train import train
from neural_harmonics.console import say
from neural_harmonics.data.cache import ImageCache
from neural_harmonics.data.dataset import Data
from neural_harmonics.data.labelling import split_sources
from neural_harmonics.display.paper import draw_figure1, draw_figure2, table1_text
from neural_harmonics.errors import HarmonicsError, require, unknown
from neural_harmonics.experiments import summaries
from neural_harmonics.experiments.bound import bound_by_epoch
from neural_harmonics.experiments.sweep import Cell, Sweep
from neural_harmonics.files import PathLike, replacing, require_writable
from neural_harmonics.options import checked
from neural_harmonics.run_files import Record, write_record
from neural_harmonics.team import teamwork
from neural_harmonics.training.config import gather_options, method_name
from neural_harmonics.training.sgd_probe import EPOCHS

_DEPTHS = {"table1": (3,), "figure2": (1, 2, 3)}
_LARGEST_FOR_CIFAR = 64


def reproduce(experiment: str, out: PathLike, **options: Any) -> Record:
    """Run one of the paper's experiments, and write its figure or table and its numbers to `out`.

    Args:
        experiment: figure1, figure2 or table1.
        out: A folder. A sweep that it holds is resumed, and the experiment's files are replaced.
        **options: For figure1: `side_coherence`, `c0` and `class_size_in`. For the others: `data`,
            `test`, `scale`, `methods`, `seeds`, `config`, `sgd_epochs`, `device` and `estimate`.
            `harmonics reproduce --help` explains each.

    Returns:
        What `--json` prints, which is also in `out`/EXPERIMENT.json.
    """
    if experiment not in ("figure1", *_DEPTHS):
        raise unknown("experiment", experiment, ["figure1", *sorted(_DEPTHS)])
    folder = Path(out).expanduser()
    require_writable(folder, "Choose another --out.")
    if experiment == "figure1":
        result = _figure1(folder, **checked(_figure1, options, "figure1 option"))
    else:
        inputs = {key: options.pop(key, None) for key in ("data", "test", "methods", "config")}
        result = _sweep(
            experiment, folder, *inputs.values(), **checked(_sweep, options, f"{experiment} option")
        )
    result = {"format": 1, "experiment": experiment, **result}
    if "estimated_seconds" not in result:
        write_record(folder / f"{experiment}.json", result)
        say(f"Wrote {experiment} and its numbers to {folder}.")
    return result


def _figure1(
    folder: Path,
    side_coherence: float = 20.0,
    c0: float = 5.0,
    class_size_in: Literal["images", "views"] = "images",
) -> Record:
    result = bound_by_epoch(side_coherence, c0, class_size_in)
    draw_figure1(folder / "figure1.png", result)
    return result


def _sweep(
    experiment: str,
    folder: Path,
    data: Data | None,
    test: Data | None,
    methods: str | Sequence[str] | None,
    config: PathLike | None,
    scale: Literal["small", "paper"] = "small",
    seeds: int = 3,
    sgd_epochs: int | None = None,
    device: str | None = None,
    estimate: bool = False,
) -> Record:
    if data is None:
        raise HarmonicsError(f"{experiment} needs --data: labelled images, or a name like cifar10.")
    require(1 <= seeds <= 100, "seeds", seeds, "from 1 to 100")
    require(sgd_epochs is None or sgd_epochs >= 1, "sgd_epochs", sgd_epochs, "1 or more")
    with teamwork() as team:
        if team.size > 1:
            raise HarmonicsError("reproduce runs on one process. Start it without torchrun.")
    listed = methods.split(",") if isinstance(methods, str) else methods or ("rqmin", "vicreg")
    names = [*dict.fromkeys(method_name(name.strip()) for name in listed)]
    training, testing = split_sources(data, test, None)
    recipe = None
    if scale == "paper":
        side = ImageCache(training).survey(gather_options(config, {}).reading()).side
        recipe = "cifar10" if side <= _LARGEST_FOR_CIFAR else "imagenet100"
        sgd_epochs = sgd_epochs or EPOCHS
        say(f"The images are about {side} px, so the recipe is {recipe}.")

    sweep = Sweep(train, data, training, testing, folder, recipe, sgd_epochs, config, device)
    # Seeds come last, so that a sweep that is stopped early has a run of everything.
    cells = [Cell(m, d, seed) for seed in range(seeds) for m in names for d in _DEPTHS[experiment]]
    seconds = sweep.estimate(cells)
    if estimate:
        return {"estimated_seconds": seconds}
    about = {"data": training.name, "scale": scale, "recipe": recipe, "sgd_epochs": sgd_epochs}
    if experiment == "table1":
        runs = sweep.results(cells, untrained_of=[c for c in cells if c.method == names[0]])
        result = {**about, "rows": summaries.table_rows(runs), "runs": runs}
        with replacing(folder / "table1.md") as scratch:
            scratch.write_text(table1_text(result), encoding="utf-8")
    else:
        runs = sweep.results(cells)
        findings = {"rows": summaries.depth_rows(runs), "proposition": summaries.proposition(runs)}
        draw_figure2(folder / "figure2.png", result := {**about, **findings, "runs": runs})
    return result
