"""The arguments of each subcommand."""

from neural_harmonics.cli.parser import Parser
from neural_harmonics.options import keywords
from neural_harmonics.training.config import TrainOptions

_DATA_HELP = (
    "A folder of images, a table of paths, a .npy, .npz or Parquet file, "
    "or cifar10, cifar100 or fashion-mnist."
)
_VECTORS_HELP = "A CSV, TSV, xlsx or Parquet table, or a .npy, .npz or .safetensors file."


def _demo_parser() -> Parser:
    parser = Parser("Train and probe on handwritten digits, offline.", "harmonics demo [options]")
    parser.add_argument("--out", metavar="RUN", help="A folder to keep the run in.")
    _add_overwrite(parser, "a run that RUN already holds")
    return parser


def _train_parser() -> Parser:
    parser = Parser(
        "Train an encoder on unlabelled images.",
        "harmonics train DATA --out RUN [options]",
        epilog="Options left unset are chosen for the data and the hardware, and printed.",
    )
    parser.add_argument("data", metavar="DATA", help=_DATA_HELP)
    parser.add_argument("--out", metavar="RUN", required=True, help="The run's folder.")
    parser.add_argument("--config", metavar="FILE", help="A YAML file of options. Flags win.")
    parser.add_argument(
        "--resume", action="store_true", help="Continue the run in RUN, if there is one."
    )
    _add_overwrite(parser, "a run that RUN already holds")
    parser.add_class_arguments(TrainOptions, as_group=False)
    return parser


def _embed_parser() -> Parser:
    parser = Parser(
        "Write an embedding of each image.", "harmonics embed RUN DATA --out FILE [options]"
    )
    _add_run_and_data(parser)
    parser.add_argument(
        "--out", metavar="FILE", required=True, help=".npz, .npy, .parquet or .csv."
    )
    parser.add_argument("--layer", help="backbone (the default), projector or harmonics.")
    parser.add_argument("--dims", metavar="K", help="Keep only the first K harmonics.")
    _add_overwrite(parser, "FILE if it exists")
    return parser


def _probe_parser() -> Parser:
    parser = Parser(
        "Measure an encoder with labelled images, and save a classifier.",
        "harmonics probe RUN DATA [options]",
    )
    _add_run_and_data(parser)
    parser.add_argument(
        "--test", metavar="DATA", help="By default, DATA's test split, or else a fifth of DATA."
    )
    _add_labels(parser)
    parser.add_argument("--seed", help="Fixes which labels are drawn and held out.")
    parser.add_argument(
        "--sgd-epochs", metavar="N", help="Also train the paper's SGD probe. Its length is 100."
    )
    _add_json(parser)
    return parser


def _predict_parser() -> Parser:
    parser = Parser(
        "Classify images with the classifier that probe saved.",
        "harmonics predict RUN DATA --out FILE [options]",
    )
    _add_run_and_data(parser)
    parser.add_argument("--out", metavar="FILE", required=True, help=".csv or .parquet.")
    _add_overwrite(parser, "FILE if it exists")
    return parser


def _export_parser() -> Parser:
    parser = Parser(
        "Write a run's backbone for timm or for ONNX runtimes.",
        "harmonics export RUN --format timm|onnx --out PATH [options]",
    )
    parser.add_argument("run", metavar="RUN", help="A folder that train wrote.")
    parser.add_argument("--format", required=True, help="timm or onnx.")
    parser.add_argument("--out", metavar="PATH", required=True, help="A folder, or a .onnx file.")
    _add_overwrite(parser, "an export that PATH already holds")
    return parser


def _inspect_parser() -> Parser:
    parser = Parser(
        "Say what the data holds, and draw the views that training sees.",
        "harmonics inspect DATA [options]",
    )
    parser.add_argument("data", metavar="DATA", help=_DATA_HELP)
    _add_labels(parser)
    parser.add_argument("--out", metavar="FILE", help="A .png file for the pairs of views.")
    _add_overwrite(parser, "FILE if it exists")
    _add_json(parser)
    _add_train_options(parser, "augment", "stack", "alpha", "no_data", "max_megapixels")
    return parser


def _report_parser() -> Parser:
    parser = Parser(
        "Rebuild a run's report, or compare several runs.", "harmonics report RUN... [options]"
    )
    parser.add_argument("runs", metavar="RUN", nargs="+", help="A folder that train wrote.")
    parser.add_argument(
        "--out", metavar="FILE", help="By default RUN/report.html, or comparison.html for several."
    )
    _add_overwrite(parser, "FILE if it exists")
    _add_json(parser)
    return parser


def _diagnose_parser() -> Parser:
    parser = Parser(
        "Look for faults in any model's embeddings, without labels.",
        "harmonics diagnose FILE... [options]",
    )
    parser.add_argument("files", metavar="FILE", nargs="+", help=_VECTORS_HELP)
    _add_json(parser)
    _add_table_options(parser)
    return parser


def _plan_parser() -> Parser:
    parser = Parser(
        "Set the pairs that augmentation shows against those that theory asks for.",
        "harmonics plan --images N --classes C [options]",
    )
    parser.add_argument("--images", metavar="N", required=True, help="Training images.")
    parser.add_argument("--classes", metavar="C", required=True, help="Kinds of image.")
    parser.add_argument("--dim", metavar="D", help="Width of the features. By default, 512.")
    parser.add_argument("--views", help="Views of an image in an epoch. By default, 2.")
    parser.add_argument("--epochs", help="When to state the bound. By default, 200.")
    parser.add_argument("--smallest-class", metavar="N", help="By default classes are equal.")
    parser.add_argument("--side-coherence", metavar="MU", help="Of the features. By default, 20.")
    parser.add_argument("--c0", help="The bound's unspecified constant. By default, 5.")
    _add_json(parser)
    return parser


def _reproduce_parser() -> Parser:
    parser = Parser(
        "Run one of the paper's experiments.",
        "harmonics reproduce figure1|figure2|table1 --out DIR [options]",
    )
    parser.add_argument("experiment", metavar="EXPERIMENT", help="figure1, figure2 or table1.")
    parser.add_argument("--out", metavar="DIR", required=True, help="A sweep in it is resumed.")
    _add_json(parser)
    parser.add_argument("--side-coherence", metavar="MU", help="For figure1. By default, 20.")
    parser.add_argument("--c0", help="For figure1, the bound's constant. By default, 5.")
    parser.add_argument("--class-size-in", help="For figure1: images (the default) or views.")
    parser.add_argument("--data", help=f"For the others, with labels. {_DATA_HELP}")
    parser.add_argument(
        "--test", metavar="DATA", help="By default, DATA's test split, or else a fifth of DATA."
    )
    parser.add_argument("--scale", help="small (the default), for a laptop, or paper.")
    parser.add_argument("--methods", metavar="A,B", help="By default, rqmin,vicreg.")
    parser.add_argument("--seeds", metavar="N", help="Runs of each. By default, 3.")
    parser.add_argument("--config", metavar="FILE", help="Options of train, for every run.")
    parser.add_argument(
        "--sgd-epochs", metavar="N", help="Of the paper's probe. At its scale, 100 by default."
    )
    parser.add_argument("--estimate", action="store_true", help="Only say how long it will take.")
    _add_train_options(parser, "device")
    return parser


def _eigenmap_parser() -> Parser:
    parser = Parser(
        "Give each row of a table spectral coordinates, and plot them.",
        "harmonics eigenmap TABLE --out FILE [options]",
    )
    parser.add_argument("table", metavar="TABLE", help=_VECTORS_HELP)
    parser.add_argument("--out", metavar="FILE", required=True, help=".csv or .parquet.")
    parser.add_argument("--dims", metavar="K", help="Coordinates for each row. By default, 2.")
    parser.add_argument("--neighbours", metavar="N", help="Edges from each row. By default, 15.")
    parser.add_argument("--method", help="laplacian (the default) or diffusion.")
    parser.add_argument("--distance", help="euclidean (the default), standardised or cosine.")
    _add_overwrite(parser, "FILE and its plot if they exist")
    _add_table_options(parser)
    return parser


def _complete_parser() -> Parser:
    parser = Parser(
        "Fill the gaps in a table of numbers.", "harmonics complete TABLE --out FILE [options]"
    )
    parser.add_argument("table", metavar="TABLE", help="A CSV, TSV, xlsx or Parquet file.")
    parser.add_argument("--out", metavar="FILE", required=True, help="TABLE's kind, .csv or .tsv.")
    parser.add_argument("--rank", help="By default it is chosen on held-out cells.")
    parser.add_argument("--seed", help="Fixes which cells are held out.")
    _add_overwrite(parser, "FILE if it exists")
    _add_json(parser)
    _add_table_options(parser)
    return parser


def _add_table_options(parser: Parser) -> None:
    parser.add_argument("--columns", metavar="A,B", help="The columns, or the array, to use.")
    parser.add_argument("--ignore", metavar="A,B", help="Columns to keep as text.")
    parser.add_argument("--header", help="Whether a row names the columns: true or false.")
    parser.add_argument("--decimal", metavar="MARK", help="A point or a comma.")


def _add_train_options(parser: Parser, *names: str) -> None:
    skipped = set(keywords(TrainOptions)) - set(names)
    parser.add_class_arguments(TrainOptions, as_group=False, skip=skipped)


def _add_labels(parser: Parser) -> None:
    parser.add_argument(
        "--labels",
        metavar="TABLE",
        help="A CSV, TSV, xlsx or Parquet table: path, label, and perhaps group and split.",
    )


def _add_json(parser: Parser) -> None:
    parser.add_argument("--json", action="store_true", help="Print the results as JSON.")


def _add_run_and_data(parser: Parser) -> None:
    parser.add_argument("run", metavar="RUN", help="A folder that train wrote.")
    parser.add_argument("data", metavar="DATA", help=_DATA_HELP)
    _add_train_options(parser, "device", "stack", "max_megapixels")


def _add_overwrite(parser: Parser, what: str) -> None:
    parser.add_argument("--overwrite", action="store_true", help=f"Replace {what}.")


PARSERS = {
    "demo": _demo_parser,
    "inspect": _inspect_parser,
    "train": _train_parser,
    "embed": _embed_parser,
    "probe": _probe_parser,
    "predict": _predict_parser,
    "export": _export_parser,
    "report": _report_parser,
    "diagnose": _diagnose_parser,
    "plan": _plan_parser,
    "eigenmap": _eigenmap_parser,
    "complete": _complete_parser,
    "reproduce": _reproduce_parser,
}
