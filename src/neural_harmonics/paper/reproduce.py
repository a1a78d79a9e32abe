"""`harmonics reproduce`."""

from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Annotated, Any, Literal

from neural_harmonics.data.cache import ImageCache
from neural_harmonics.data.dataset import READING_OPTIONS, Dataset
from neural_harmonics.data.formats.common import ReadOptions
from neural_harmonics.distributed import process_group
from neural_harmonics.errors import HarmonicsError, unknown
from neural_harmonics.files import PathLike, atomic_write, require_writable
from neural_harmonics.logs import logger
from neural_harmonics.methods import METHODS, find_method
from neural_harmonics.methods.base import OwnMethod
from neural_harmonics.options import CUSTOM, Range, require_ranges, validate
from neural_harmonics.paper import summaries
from neural_harmonics.paper.bound import bound_by_epoch
from neural_harmonics.paper.figures import draw_figure1, draw_figure2, table1_text
from neural_harmonics.paper.scales import SCALES
from neural_harmonics.paper.sweep import Cell, Sweep
from neural_harmonics.runs.files import Record, write_record
from neural_harmonics.training.config.merging import gather_options

_DEPTHS = {"table1": (3,), "figure2": (1, 2, 3)}
_LARGEST_FOR_CIFAR = 64
_SECOND_FOLDER = "also"


@dataclass(frozen=True, kw_only=True)
class BoundOptions:
    """The options of figure1.

    Args:
        side_coherence: For figure1, the coherence of the features.
        c0: For figure1, the bound's unspecified constant.
        class_size_in: For figure1, what a class is counted in: images or views.
    """

    side_coherence: float = 20.0
    c0: float = 5.0
    class_size_in: Literal["images", "views"] = "images"


@dataclass(frozen=True, kw_only=True)
class SweepOptions:
    """The options of table1 and figure2.

    Args:
        data: For table1 and figure2, labelled images in any form that train takes.
        test: Labelled images to score on. By default the test split of `data`, or else a fifth.
        also: For table1, a second data set, which gets a column of its own.
        scale: small takes minutes on a CPU, medium takes hours, and paper needs a GPU.
        methods: The methods to compare, as train names them, separated by commas. From Python, also
            a list, which may hold your own loss functions and `Method` classes.
        seeds: Runs of each method.
        config: A YAML file of options of train, for every run.
        sgd_epochs: The length of the paper's probe. By default 10 at medium scale, 100 at paper.
        device: auto, cpu, cuda or cuda:N.
        estimate: Only say how long it will take.
    """

    data: Any = None
    test: Any = None
    also: Any = None
    scale: Literal["small", "medium", "paper"] = "small"
    methods: Any = "rqmin,vicreg"
    seeds: Annotated[int, Range(1, 100)] = 3
    config: Any = None
    sgd_epochs: Annotated[int | None, Range(1)] = None
    device: str | None = None
    estimate: bool = False

    def __post_init__(self) -> None:
        require_ranges(self)


def reproduce(
    experiment: str, out: PathLike, **options: Annotated[Any, SweepOptions, BoundOptions]
) -> Record:
    """Run one of the paper's experiments.

    Args:
        experiment: figure1, the share of pairs that training must see; table1, the methods'
            accuracy; or figure2, coherence against the projector's depth. The last two need `data`.
        out: A folder for the figure or table, and its numbers. A sweep that it holds is resumed.
        **options: Those of `harmonics reproduce --help`, such as `data="cifar10"`.

    Returns:
        What `--json` prints, which is also in `out`/EXPERIMENT.json.
    """
    if experiment not in ("figure1", *_DEPTHS):
        raise unknown("experiment", experiment, ["figure1", *sorted(_DEPTHS)])
    folder, kind = Path(out).expanduser(), f"{experiment} option"
    require_writable(folder, "Choose another --out.")
    if experiment == "figure1":
        bound = bound_by_epoch(**asdict(BoundOptions(**validate(BoundOptions, options, kind))))
        draw_figure1(folder / "figure1.png", bound)
        result: Record = {**bound}
    else:
        result = _sweep(experiment, folder, SweepOptions(**validate(SweepOptions, options, kind)))
    result = {"format": 1, "experiment": experiment, **result}
    if "estimated_seconds" not in result:
        write_record(folder / f"{experiment}.json", result)
        logger.info(f"Wrote {experiment} and its numbers to {folder}.")
    return result


def _sweep(experiment: str, folder: Path, options: SweepOptions) -> Record:
    if options.data is None:
        raise HarmonicsError(f"{experiment} needs --data: labelled images, or a name like cifar10.")
    with process_group() as distributed:
        if distributed.world_size > 1:
            raise HarmonicsError("reproduce runs on one process. Start it without torchrun.")
    if options.also is not None and experiment != "table1":
        raise HarmonicsError(f"--also is for table1. Run {experiment} once for each data set.")
    methods = _by_name(options.methods or SweepOptions.methods)
    sweeps = [_open_sweep(options.data, options.test, folder, methods, options)]
    if options.also is not None:
        sweeps.append(_open_sweep(options.also, None, folder / _SECOND_FOLDER, methods, options))
    # Seeds come last, so that a sweep that is stopped early has a run of everything.
    seeds, depths = range(options.seeds), _DEPTHS[experiment]
    cells = [Cell(method, depth, seed) for seed in seeds for method in methods for depth in depths]
    seconds = sum(sweep.estimate(cells) for sweep in sweeps)
    if options.estimate:
        return {"estimated_seconds": seconds}
    if experiment == "table1":
        result, *others = (_table_column(sweep, cells, options) for sweep in sweeps)
        result |= {"also": others[0]} if others else {}
        with atomic_write(folder / "table1.md") as scratch:
            scratch.write_text(table1_text(result), encoding="utf-8")
    else:
        runs = sweeps[0].results(cells)
        findings = {"rows": summaries.depth_rows(runs), "proposition": summaries.proposition(runs)}
        result = {**_about(sweeps[0], options), **findings, "runs": runs}
        draw_figure2(folder / "figure2.png", result)
    return result


def _open_sweep(
    data: Any, test: Any, folder: Path, methods: dict[str, str | OwnMethod], options: SweepOptions
) -> Sweep:
    asked = gather_options(options.config, {})
    reading = {name: value for name, value in asked.items() if name in READING_OPTIONS}
    dataset = Dataset.of(data, None, **reading)
    opened = dataset.tested_on(test).open()
    opened.contents.announce()
    training, testing = opened.split()
    scale = SCALES[options.scale]
    scale = scale._replace(sgd_epochs=options.sgd_epochs or scale.sgd_epochs)
    if options.scale == "paper":
        side = ImageCache(training).scan_headers(dataset.decoding(ReadOptions())).side
        scale = scale if side <= _LARGEST_FOR_CIFAR else scale._replace(recipe="imagenet100")
        logger.info(f"The images are about {side} px, so the recipe is {scale.recipe}.")
    return Sweep(dataset, training, testing, folder, scale, methods, options.config, options.device)


def _about(sweep: Sweep, options: SweepOptions) -> Record:
    return {
        "data": sweep.training.name,
        "scale": options.scale,
        "recipe": sweep.scale.recipe,
        "sgd_epochs": sweep.scale.sgd_epochs,
    }


def _table_column(sweep: Sweep, cells: list[Cell], options: SweepOptions) -> Record:
    runs = sweep.results(cells, untrained_of=[c for c in cells if c.method == cells[0].method])
    findings = {"rows": summaries.table_rows(runs), "leads": summaries.leads(runs)}
    return {**_about(sweep, options), **findings, "runs": runs}


def _by_name(methods: Any) -> dict[str, str | OwnMethod]:
    """A user's own code goes by its Python name, in the table and in the folders of its runs."""
    if isinstance(methods, str):
        methods = methods.split(",")
    named: dict[str, str | OwnMethod] = {}
    for given in [methods] if callable(methods) else methods:
        if (name := find_method(given.strip() if isinstance(given, str) else given).name) != CUSTOM:
            named[name] = name
            continue
        name, taken = getattr(given, "__name__", ""), [*METHODS, *named, "untrained"]
        if not name.isidentifier() or name.lower() in map(str.lower, taken):
            raise HarmonicsError(
                f"Each of your methods needs a name of its own, and {name or given} is not one. "
                "Define it with def or class, under another name."
            )
        named[name] = given
    return named
