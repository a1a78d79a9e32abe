"""Reading a published model's files, and saying plainly why they cannot be read."""

import json
import pickle
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from http import HTTPStatus
from pathlib import Path
from typing import Any, Self, TypedDict, cast

from huggingface_hub import errors, hf_hub_download, is_offline_mode
from safetensors import SafetensorError

from neural_harmonics.errors import HarmonicsError, quoted
from neural_harmonics.files import content_digest

CONFIG = "config.json"
_MODEL_SUFFIXES = (".bin", ".json", ".pt", ".pth", ".safetensors")


class Exported(TypedDict):
    """What `export` adds to a model's config: the size and the scale of the training images."""

    size: int
    low: list[float]
    high: list[float]


class ModelFile(TypedDict, total=False):
    """The keys that we read in config.json."""

    architecture: str
    auto_map: dict[str, str]
    model_args: dict[str, object] | None
    model_type: str
    neural_harmonics: Exported
    pretrained_cfg: dict[str, list[int]]
    quantization_config: dict[str, object] | None


@dataclass(frozen=True)
class Repository:
    """A model's files, on Hugging Face or in a folder that is laid out alike.

    Attributes:
        name: What the user called it.
        place: The folder, or owner/model.
        revision: A branch, a tag or a commit.
    """

    name: str
    place: str
    revision: str | None = None

    @classmethod
    def named(cls, name: str) -> Self:
        source = name.removeprefix("hf-hub:").removeprefix("hf_hub:").removeprefix("local-dir:")
        if (folder := Path(source).expanduser()).is_dir():
            return cls(name, str(folder))
        if name.startswith("local-dir:"):
            raise HarmonicsError(f"{folder} is not a model's folder: it does not exist.")
        place, _, revision = source.partition("@")
        return cls(name, place, revision or None)

    @property
    def is_folder(self) -> bool:
        return Path(self.place).is_dir()

    @property
    def timm_name(self) -> str:
        if self.is_folder:
            return f"local-dir:{self.place}"
        return f"hf-hub:{self.place}" + (f"@{self.revision}" if self.revision else "")

    def read_config(self) -> ModelFile:
        with translate_hub_errors(self.name):
            return cast(ModelFile, {**json.loads(self._config_path().read_bytes())})

    def version(self) -> list[str]:
        """Words that change whenever the files do. timm's release fixes what its names mean."""
        if "/" not in self.place and not self.is_folder:
            return []
        with translate_hub_errors(self.name):
            folder = self._config_path().parent
            if not self.is_folder:
                return [str(folder)]  # It is named after the commit.
            files = sorted(path for path in folder.iterdir() if path.suffix in _MODEL_SUFFIXES)
            return [f"{path.name} {content_digest(path)}" for path in files]

    def _config_path(self) -> Path:
        if not self.is_folder:
            return Path(hf_hub_download(self.place, CONFIG, revision=self.revision))
        if not (path := Path(self.place, CONFIG)).is_file():
            raise HarmonicsError(f"{self.name} is not a model's folder: it has no {CONFIG}.")
        return path


@contextmanager
def translate_hub_errors(name: str) -> Iterator[None]:
    try:
        yield
    except HarmonicsError:
        raise
    except Exception as error:  # The hub, its HTTP client and each library have types of their own.
        raise HarmonicsError(_reason(name, error)) from error


def _reason(name: str, error: BaseException) -> str:
    # The libraries wrap each other's errors, and the telling one may be anywhere in the chain.
    causes = [error]
    while causes[-1].__cause__:
        causes.append(causes[-1].__cause__)

    def caused_by(kind: type[BaseException]) -> Any:
        return next((cause for cause in causes if isinstance(cause, kind)), None)

    if refusal := caused_by(errors.HfHubHTTPError):
        return _refusal(name, refusal)
    if caused_by(errors.LocalEntryNotFoundError):
        cause, remedy = "Cannot reach Hugging Face", "Check the connection"
        if is_offline_mode():
            cause, remedy = "HF_HUB_OFFLINE is set", "Unset it"
        return (
            f"{cause}, and {name} has not been downloaded before. {remedy}, or copy the model "
            "from another machine and give its folder."
        )
    if caused_by(SafetensorError) or caused_by(json.JSONDecodeError):
        return f"A file of {name} is damaged. Download or copy it again.\n{quoted(error)}"
    if caused_by(pickle.UnpicklingError):
        return (
            f"The weights of {name} are damaged, or hold Python objects, which could run code. "
            "Use a copy in safetensors."
        )
    if "trust_remote_code" in str(error):
        return (
            f"{name} needs code from its own repository, and no downloaded code is run. "
            "Choose a copy that timm or transformers opens by itself."
        )
    if caused_by(ImportError):
        return f"{name} needs a package that is missing or too old. Install it.\n{quoted(error)}"
    return f"Cannot open {name}. Check the name and the files.\n{quoted(error)}"


def _refusal(name: str, error: errors.HfHubHTTPError) -> str:
    status = error.response.status_code
    if isinstance(error, errors.GatedRepoError):
        return (
            f"{name} is gated. Accept its terms on its Hugging Face page, then run: hf auth login"
        )
    if isinstance(error, errors.RevisionNotFoundError):
        place, _, revision = name.partition("@")
        return f"{place} has no revision {revision or 'main'}. After @, name a branch or a commit."
    if isinstance(error, errors.RemoteEntryNotFoundError):
        file = error.response.url.path.rpartition("/")[2]
        return f"{name} has no {file}. Choose a repository that timm or transformers opens."
    if isinstance(error, errors.RepositoryNotFoundError) or status == HTTPStatus.NOT_FOUND:
        return (
            f"Hugging Face does not offer a model named {name}. Check the spelling, or run "
            "hf auth login if it is private."
        )
    if status in (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN):
        return (
            f"Hugging Face, or a proxy on the way, denied access to {name} (HTTP {status}). "
            "Check your token with hf auth whoami, or copy the model here and give its folder."
        )
    return f"Hugging Face failed to send {name} (HTTP {status}). Try again later."
