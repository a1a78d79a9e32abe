"""OpenVINO with its telemetry off, and what it can do on this processor."""

import os
from functools import cache
from typing import Any

import numpy as np

from neural_harmonics.features.runtime import Precision


@cache
def openvino() -> Any:
    """Import it only through this, since a plain import reports itself to the library's makers."""
    os.environ["OPENVINO_TELEMETRY_OPTOUT"] = "1"
    import openvino

    return openvino


@cache
def core() -> Any:
    return openvino().Core()


def settings(precision: Precision) -> dict[str, object]:
    """Each core takes batches of its own. What int8 leaves alone is in the fastest other type."""
    threads = os.environ.get("OMP_NUM_THREADS", "")
    return {
        "PERFORMANCE_HINT": "THROUGHPUT",
        "INFERENCE_PRECISION_HINT": "bf16" if precision != "float32" and has_bfloat16() else "f32",
        "INFERENCE_NUM_THREADS": int(threads) if threads.isdecimal() else 0,
        "ENABLE_CPU_PINNING": False,  # The threads that decode share the same cores.
    }


@cache
def has_bfloat16() -> bool:
    return "BF16" in core().get_property("CPU", "OPTIMIZATION_CAPABILITIES")


@cache
def has_int8() -> bool:
    """Whether the largest products add up. Without VNNI, pairs of them overflow 16 bits."""
    op, side = openvino().opset13, 64
    inputs, low, high = op.parameter([1, side, side], np.float32), np.float32(0), np.float32(255)
    weights = op.convert(op.constant(np.full((side, side), 127, np.int8)), "f32")
    scaled = op.multiply(weights, np.full((side, 1), 1 / 127, np.float32))
    product = op.matmul(op.fake_quantize(inputs, low, high, low, high, 256), scaled, False, True)
    model = core().compile_model(openvino().Model([product], [inputs]), "CPU", settings("float32"))
    return np.allclose(model(np.full((1, side, side), high))[0], side * high)


def processor() -> list[object]:
    """All that a compiled model depends on, besides its graph and its settings."""
    facts = ("FULL_DEVICE_NAME", "OPTIMIZATION_CAPABILITIES")
    return [openvino().__version__, *(core().get_property("CPU", name) for name in facts)]
