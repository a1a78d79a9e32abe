"""Reading a published model's files, and saying plainly why they cannot be read."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypedDict

from huggingface_hub import errors, hf_hub_download

from neural_harmonics.errors import HarmonicsError

_NOT_FOUND = 404


class Exported(TypedDict):
    """What `export` adds to a model's config: the size and the scale of the training images."""

    size: int
    low: list[float]
    high: list[float]


class ModelFile(TypedDict, total=False):
    """The keys that we read in config.json and preprocessor_config.json."""

    architecture: str
    model_args: dict[str, object]
    model_type: str
    pretrained_cfg: dict[str, list[int]]
    neural_harmonics: Exported
    image_mean: list[float]
    image_std: list[float]


class MissingFileError(HarmonicsError):
    """The repository or folder exists, and lacks the file."""


def read_model_file(source: str, file: str) -> ModelFile:
    """`source` is a Hugging Face repository, or a folder laid out like one."""
    folder = Path(source).expanduser()
    if folder.is_dir() and not (folder / file).is_file():
        raise MissingFileError(f"{source} is not a model's folder: it has no {file}.")
    with translate_hub_errors(source):
        path = folder / file if folder.is_dir() else Path(hf_hub_download(source, file))
        return json.loads(path.read_bytes())


@contextmanager
def translate_hub_errors(name: str) -> Iterator[None]:
    try:
        yield
    except HarmonicsError:
        raise
    except Exception as error:  # The hub, its HTTP client and each library have types of their own.
        raise _translated(name, error) from error


def names_a_path(name: str) -> bool:
    """A repository's name is owner/model, so nothing else with a slash is sent to the hub."""
    if ":" in name:
        return False
    return (
        name.startswith((".", "~", "/"))
        or name.count("/") > 1
        or ("/" in name and Path(name).parent.is_dir())
    )


def _translated(name: str, error: BaseException) -> HarmonicsError:
    # The libraries wrap each other's errors, and the telling one may be anywhere in the chain.
    causes = [error]
    while causes[-1].__cause__:
        causes.append(causes[-1].__cause__)

    def caused_by(kind: type[BaseException]) -> Any:
        return next((cause for cause in causes if isinstance(cause, kind)), None)

    if caused_by(errors.GatedRepoError):
        return HarmonicsError(
            f"{name} is gated. Accept its terms on its Hugging Face page, then run: hf auth login"
        )
    wrong_name = (
        f"Hugging Face does not offer a model named {name}. Check the spelling, or run "
        "hf auth login if it is private."
    )
    if caused_by(errors.RepositoryNotFoundError):
        return HarmonicsError(wrong_name)
    if (refusal := caused_by(errors.HfHubHTTPError)) and refusal.response.status_code < 429:
        is_missing = refusal.response.status_code == _NOT_FOUND
        return (MissingFileError if is_missing else HarmonicsError)(wrong_name)
    if caused_by(errors.LocalEntryNotFoundError):
        return HarmonicsError(
            f"Cannot reach Hugging Face, and {name} has not been downloaded before. Check the "
            "connection, or copy the model from another machine and give its folder."
        )
    reason = " ".join(str(error).split())[:200]
    return HarmonicsError(f"Cannot open {name}. Check the name and the files.\nIt said: {reason}")
