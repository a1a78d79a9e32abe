"""What this machine can do, and making the most of it."""

import importlib.util
import os
import re
import shutil
import sysconfig
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import cache
from pathlib import Path
from statistics import median
from timeit import repeat
from typing import NamedTuple, Self

import torch

from neural_harmonics.errors import HarmonicsError, require
from neural_harmonics.logs import logger
from neural_harmonics.memory import keeping_memory

_SIDE, _USUAL_SECONDS = 640, 0.0019


def pick_device(name: str) -> torch.device:
    if name == "auto":
        return torch.device(_best_device())
    known = re.fullmatch(r"cpu|mps|cuda(:(0|[1-9]\d?))?", name) is not None
    require(known, "device", name, "auto, cpu, cuda, cuda:N or mps")
    device = torch.device(name)
    if device.type == "mps" and not torch.backends.mps.is_available():
        raise HarmonicsError("There is no device mps: torch finds no Apple GPU. Use --device auto.")
    if device.type == "cuda" and (device.index or 0) >= torch.cuda.device_count():
        raise HarmonicsError(
            f"There is no device {name}: torch finds {torch.cuda.device_count()} CUDA GPUs. "
            "Use --device auto."
        )
    if device.type == "cuda" and (reason := _lack_of_kernels(device.index or 0)):
        raise HarmonicsError(f"{reason} Install a build of torch that has, or use --device cpu.")
    return device


@cache
def _best_device() -> str:
    """Find the first usable GPU, or else the CPU. It is cached so that it warns only once."""
    for index in range(torch.cuda.device_count() if torch.cuda.is_available() else 0):
        if not (reason := _lack_of_kernels(index)):
            return f"cuda:{index}" if index else "cuda"
        logger.warning(f"{reason} That GPU is not used. Install a build of torch that has.")
    return "cpu"


def _lack_of_kernels(index: int) -> str | None:
    """Say why torch cannot run on this GPU, or return None if it can.

    Machine code runs on later GPUs of its own generation, and PTX on any later GPU.
    """
    major, minor = torch.cuda.get_device_capability(index)
    builds = re.findall(r"(sm|compute)_(\d+)(\d)", " ".join(torch.cuda.get_arch_list()))
    if not builds or any(  # AMD's GPUs have names of another form.
        (int(first), int(second)) <= (major, minor) and (kind == "compute" or int(first) == major)
        for kind, first, second in builds
    ):
        return None
    gpu = f"{torch.cuda.get_device_name(index)} (compute capability {major}.{minor})"
    return f"torch {torch.__version__} has no kernels for the {gpu}."


def has_bfloat16(device: torch.device) -> bool:
    """Whether bfloat16 is native. Where it is emulated, it is slower than float32."""
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device)[0] >= 8
    has_onednn = device.type == "cpu" and torch.backends.mkldnn.is_available()
    return has_onednn and torch.cpu._is_avx512_bf16_supported()


def can_compile(device: torch.device) -> bool:
    """Whether the tools that torch.compile calls are installed."""
    if not (Path(sysconfig.get_path("include")) / "Python.h").exists():
        return False
    if device.type == "cuda":
        tritons_choices = [os.environ["CC"]] if "CC" in os.environ else ["gcc", "clang"]
        return (
            any(map(shutil.which, tritons_choices))
            and importlib.util.find_spec("triton") is not None
            and torch.cuda.get_device_capability(device)[0] >= 8
        )
    from torch._inductor.cpp_builder import get_cpp_compiler

    try:
        return bool(get_cpp_compiler())
    except RuntimeError:
        return False


class Speed(NamedTuple):
    """How fast this machine is.

    Attributes:
        flops: Operations a second, in a product of matrices.
        slowness: The time that Python takes for a job, as a multiple of that on a 2021 Xeon.
    """

    flops: float
    slowness: float = 1.0

    @classmethod
    def measure(cls, device: torch.device, bfloat16: bool) -> Self:
        """Time the machine for about 0.1 s. A GPU is not timed, since waking it takes longer."""
        slowness = median(repeat("[str(n) for n in range(20_000)]", number=1)) / _USUAL_SECONDS
        if device.type != "cpu":
            return cls(nominal_flops(device, bfloat16), slowness)
        matrix = torch.ones(_SIDE, _SIDE, dtype=torch.bfloat16 if bfloat16 else torch.float32)
        return cls(
            2 * _SIDE**3 / median(repeat(lambda: matrix @ matrix, number=1, repeat=15)), slowness
        )


def nominal_flops(device: torch.device, bfloat16: bool) -> float:
    """Return a rough training speed. Unlike a timing, it gives the same defaults every time."""
    if device.type == "cuda":
        return 50e12 if bfloat16 else 5e12
    return (150e9 if bfloat16 else 40e9) * torch.get_num_threads() ** 0.8


def to_device(tensor: torch.Tensor, device: torch.device) -> torch.Tensor:
    """Copy to the device without waiting for the work queued there, which needs pinned memory."""
    return (tensor.pin_memory() if device.type == "cuda" else tensor).to(device, non_blocking=True)


def seed_torch(seed: int, device: torch.device) -> None:
    """Seed the global generators that initialisation and dropout use, and no other GPU's."""
    torch.default_generator.manual_seed(seed)
    if device.type == "cuda":
        with torch.cuda.device(device):
            torch.cuda.manual_seed(seed)


def fork_rng(device: torch.device) -> AbstractContextManager[None]:
    """Leave the generators that `seed_torch` seeds as they were."""
    return torch.random.fork_rng([device] if device.type == "cuda" else [])


@contextmanager
def tuned_for_throughput(device: torch.device) -> Iterator[None]:
    """Change the process-wide settings that slow a loop over tensors of the same shapes."""
    if device.type == "cuda":
        before = torch.backends.cudnn.benchmark
        torch.backends.cudnn.benchmark = True
        try:
            with torch.cuda.device(device):
                yield
        finally:
            torch.backends.cudnn.benchmark = before
    else:
        with keeping_memory():
            yield
