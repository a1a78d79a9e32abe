"""The encoder's file: safetensors weights, with JSON in the header that says how to rebuild it."""

import copy
import json
from collections import Counter
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple, Self

import safetensors.torch
import torch
from torch import Tensor, nn

from neural_harmonics.data.options import DataOptions
from neural_harmonics.data.preprocessing import Preprocessing
from neural_harmonics.errors import HarmonicsError
from neural_harmonics.files import HEADER_KEY, read_tensors, require_format, write_bytes
from neural_harmonics.memory import release_memory
from neural_harmonics.models.alternatives import Alternatives
from neural_harmonics.models.backbones import backbone_config_from_json
from neural_harmonics.models.base import Arithmetic
from neural_harmonics.models.encoder import Encoder
from neural_harmonics.runs.files import ENCODER_FILE, ENCODER_FORMAT, UNTRAINED_FILE, Record
from neural_harmonics.spectral.ritz import Harmonics

# The encoder's attributes that are arrays and no part of its network.
_ATTACHED = {"harmonics": Harmonics, "alternatives": Alternatives}


class EncoderState(NamedTuple):
    """An encoder as plain data, for its own file, for a checkpoint or for another process."""

    header: Record
    tensors: dict[str, Tensor]

    @classmethod
    def of(cls, encoder: Encoder, is_snapshot: bool = True) -> Self:
        """Only a snapshot stays as it is when the encoder changes."""
        header: Record = {
            "format": max(
                2 if encoder.preprocessing.transform else 1, encoder.backbone_config.format
            ),
            "backbone": encoder.backbone_config.to_json(),
            "widths": encoder.widths,
            "preprocessing": encoder.preprocessing.to_json(),
        }
        if (
            encoder.preprocessing.fit == "fold"
            or encoder.preprocessing.is_fit_given
            or encoder.alternatives
        ):
            header["format"] = max(header["format"], 7)
        if encoder.is_distilled:
            header |= {"format": 9, "is_distilled": True}
        header |= encoder.arithmetic.to_header()
        # A column belongs to one table, and an encoder is for any.
        if reading := replace(encoder.reading, path_column=None).to_json():
            header |= {"format": max(header["format"], 4), "data": reading}
        tensors = cpu_copies(encoder.state_dict(), is_snapshot)
        for name in _ATTACHED:
            part = getattr(encoder, name)
            for key, values in vars(part).items() if part else ():
                tensors[f"{name}.{key}"] = torch.from_numpy(values.copy())
        return cls(header, tensors)

    @classmethod
    def read(cls, path: Path) -> Self:
        if not path.is_file():
            is_under_way = path.name == ENCODER_FILE and path.with_name(UNTRAINED_FILE).exists()
            remedy = (
                "Finish it with train --resume."
                if is_under_way
                else "Give a run's folder, before any images."
            )
            raise HarmonicsError(
                f"{path.parent} is not a finished run: it has no {path.name}. {remedy}"
            )
        return cls(*read_tensors(path, "pt", ENCODER_FORMAT))

    def build(self, run: Path | None = None, module: nn.Module | None = None) -> Encoder:
        """An encoder on the CPU, in evaluation mode. A copy of `module` becomes its backbone."""
        header, tensors, name = self.header, dict(self.tensors), run or "The encoder"
        require_format(name, header["format"], ENCODER_FORMAT)
        config = backbone_config_from_json(header["backbone"])
        if config.needs_module and module is None:
            raise HarmonicsError(
                f"{name} was trained on your own {config.name} module. "
                "Open it from Python, and pass backbone=module."
            )
        preprocessing = Preprocessing.from_json(header["preprocessing"])
        # Building draws initial weights, which must not move the caller's random state.
        with torch.random.fork_rng(devices=[]):
            backbone = config.build() if module is None else copy.deepcopy(module)
            encoder = Encoder(
                backbone, config, header["widths"], preprocessing, run and run.absolute()
            )
        encoder.arithmetic = Arithmetic.from_header(header)
        encoder.is_distilled = header.get("is_distilled", False)
        encoder.reading = DataOptions(**header.get("data", {}))
        for part, kind in _ATTACHED.items():
            if keys := [key for key in tensors if key.startswith(f"{part}.")]:
                arrays = {key.partition(".")[2]: tensors.pop(key).numpy() for key in keys}
                setattr(encoder, part, kind(**arrays))
        try:
            encoder.load_state_dict(tensors)
        except RuntimeError as error:
            mismatch = str(error).splitlines()[1].strip()[:200]
            raise HarmonicsError(
                f"The weights in {name} do not fit the backbone.\n{mismatch}"
            ) from error
        return encoder.cpu().eval()

    def build_like(self, encoder: Encoder) -> Encoder:
        """As `build`, in the run of `encoder`, and with its module if that is the user's own."""
        module = encoder.backbone if encoder.backbone_config.needs_module else None
        return self.build(encoder.run, module)


def stored_preprocessing(run: Path) -> Preprocessing:
    header, _ = read_tensors(run / ENCODER_FILE, "pt", ENCODER_FORMAT, names=())
    return Preprocessing.from_json(header["preprocessing"])


def load_untrained(trained: Encoder) -> Encoder:
    """Open the same network as it stood before the first step."""
    state = EncoderState.read(trained.own_run() / UNTRAINED_FILE)
    return state.build_like(trained).to(trained.device)


def save_encoder(encoder: Encoder, path: Path) -> None:
    # Serialising holds the weights twice more, which would otherwise be the peak of a whole `fit`.
    release_memory()
    write_tensors(path, *EncoderState.of(encoder, is_snapshot=False))


def write_tensors(path: Path, header: Record, tensors: dict[str, Tensor]) -> None:
    write_bytes(path, safetensors.torch.save(tensors, {HEADER_KEY: json.dumps(header)}))


def cpu_copies(state: Mapping[str, Tensor], is_snapshot: bool = True) -> dict[str, Tensor]:
    """Unless it `is_snapshot`, a tensor that needs no change keeps its memory."""
    # safetensors refuses tensors that are channels-last or share memory.
    places = {key: tensor.untyped_storage().data_ptr() for key, tensor in state.items()}
    users = Counter(places.values())
    return {
        key: tensor.to("cpu", copy=is_snapshot or users[places[key]] > 1).contiguous()
        for key, tensor in state.items()
    }
