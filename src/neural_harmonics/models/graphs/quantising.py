"""Giving a transformer's matrix products 8-bit inputs and weights.

The ranges are measured on fixed pictures, with room to spare, and never on the user's. So a network
has one quantised form, whose features can be cached, and no image changes another's features.
"""

from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from neural_harmonics.array_types import Floats
from neural_harmonics.models.graphs.library import core, openvino, settings

_PICTURES = 16
# The first block is left alone. In it, a plain image's tokens differ by less than one step.
_INPUTS_LEFT = 4
_LEAST_SHARE_OF_WEIGHTS = 0.5
# A hidden unit of an MLP fires rarely, so each gets at least the range of most others.
_ROOM, _ROOM_IF_HIDDEN, _QUANTILE_IF_HIDDEN = 1.2, 1.5, 0.9
_LEVELS, _LARGEST_WEIGHT = 256, 127


class _Product(NamedTuple):
    """A node that multiplies tokens by `weights`, of shape (outputs, inputs)."""

    node: Any
    weights: Floats


def sample_pictures(shape: tuple[int, ...], count: int = _PICTURES) -> Floats:
    """Crops of scikit-learn's two photographs, sharp and blurred, of shape (count, C, H, W)."""
    from sklearn.datasets import load_sample_images

    photographs, rng, crops = load_sample_images().images, np.random.default_rng(0), []
    channels, size = shape[-3], shape[-1]
    for i in range(count):
        whole = Image.fromarray(photographs[i % 2])
        side = int(whole.height * 2 ** rng.uniform(-3, 0))
        left, top = (int(rng.integers(length - side + 1)) for length in whole.size)
        detail = max(int(size * 2 ** rng.uniform(-2.5, 0.5)), 1)
        crop = whole.resize((detail, detail), box=(left, top, left + side, top + side))
        planes = np.asarray(crop.resize((size, size))).transpose(2, 0, 1)
        bands = rng.integers(3, size=channels) if i % 4 > 1 else np.arange(channels) % 3
        crops.append(np.rot90(planes, i // 2 * (i % 4 > 1), (1, 2))[bands])
    return (np.stack(crops) / 255).astype(np.float32)


def quantise(model: Any) -> bool:
    """Change the model in place, unless most of its weights are in other kinds of layer."""
    groups = _products(model)[_INPUTS_LEFT:]
    constants = (node for node in model.get_ops() if node.get_type_name() == "Constant")
    total = sum(np.prod([*node.shape]) for node in constants)
    if sum(p.weights.size for group in groups for p in group) < _LEAST_SHARE_OF_WEIGHTS * total:
        return False
    for group, statistics in zip(groups, _statistics(model, groups), strict=True):
        _quantise(group, *statistics)
    model.validate_nodes_and_infer_types()
    return True


def widen_weights(model: Any) -> None:
    """The same rounded values, multiplied as floats. It suits a processor whose int8 overflows."""
    for node in model.get_ops():
        if node.get_type_name() == "Constant" and node.get_element_type() == openvino().Type.i8:
            wide = openvino().opset13.constant(node.get_data().astype(np.float32))
            node.output(0).replace(wide.output(0))


def _products(model: Any) -> list[list[_Product]]:
    """They are grouped by their input, which the queries, keys and values share."""
    groups: dict[tuple[str, int], list[_Product]] = {}
    for node in (node for node in model.get_ordered_ops() if node.get_type_name() == "MatMul"):
        tokens, weights = node.input_value(0), node.input_value(1).get_node()
        while weights.get_type_name() == "Convert":
            weights = weights.input_value(0).get_node()
        is_linear = node.get_attributes() == {"transpose_a": False, "transpose_b": True}
        is_linear &= weights.get_type_name() == "Constant" and len(weights.shape) == 2
        if is_linear and len(tokens.get_partial_shape()) > 2:
            group = groups.setdefault((tokens.get_node().get_name(), tokens.get_index()), [])
            group.append(_Product(node, weights.get_data()))
    return [*groups.values()]


def _statistics(model: Any, groups: list[list[_Product]]) -> list[tuple[Floats, Floats, Floats]]:
    """The lowest, highest and mean value in each channel of each group's input."""
    op, outputs = openvino().opset13, []
    for (node, weights), *_ in groups:
        tokens = op.reshape(node.input_value(0), [-1, weights.shape[1]], False)
        measures = (op.reduce_min, op.reduce_max, op.reduce_mean)
        outputs.append(op.concat([measure(tokens, [0], True) for measure in measures], 0))
    watched = openvino().Model(outputs, model.get_parameters())
    queue = openvino().AsyncInferQueue(core().compile_model(watched, "CPU", settings("float32")))
    shape = tuple(model.input().shape)
    batches = -(-_PICTURES // shape[0])
    pictures = sample_pictures(shape, batches * shape[0])
    found: list[Any] = [None] * batches
    queue.set_callback(
        lambda done, i: found.__setitem__(i, [x.data.copy() for x in done.output_tensors])
    )
    for i, batch in enumerate(np.split((pictures - pictures.mean()) / pictures.std(), batches)):
        queue.start_async(batch, i)
    queue.wait_all()
    stacks = map(np.stack, zip(*found, strict=True))
    return [(each[:, 0].min(0), each[:, 1].max(0), each[:, 2].mean(0)) for each in stacks]


def _quantise(group: list[_Product], low: Any, high: Any, mean: Floats) -> None:
    op, weights = openvino().opset13, np.vstack([product.weights for product in group])
    if weights.shape[1] > weights.shape[0]:
        low = np.minimum(low, np.quantile(low, 1 - _QUANTILE_IF_HIDDEN)) * _ROOM_IF_HIDDEN
        high = np.maximum(high, np.quantile(high, _QUANTILE_IF_HIDDEN)) * _ROOM_IF_HIDDEN
    else:
        low, high = (mean + _ROOM * (end - mean) for end in (low, high))
    # As in SmoothQuant, a channel's step is a compromise between its range and its weights.
    span = np.maximum(high - low, np.median(high - low) / 2) + 1e-6
    steps = np.sqrt(span / (np.sqrt(np.square(weights).mean(0)) + 1e-8))
    steps = (steps * (span / steps).max() / (_LEVELS - 1)).astype(np.float32)
    spare = (_LEVELS - 1) * steps - (high - low)
    first = low - spare * np.clip((mean - low) / span, 0, 1)
    first = (np.round(first / steps) * steps).astype(np.float32)

    # OpenVINO takes a range for each channel along the wrong axis if a bare norm comes before it.
    tokens = op.add(op.multiply(group[0].node.input_value(0), 1 / steps), -first / steps)
    levels = op.fake_quantize(tokens, *2 * [np.float32(0), np.float32(_LEVELS - 1)], _LEVELS)
    for node, own in group:
        scales = np.abs(own * steps).max(1, keepdims=True) / _LARGEST_WEIGHT + 1e-30
        rounded = np.round(own * steps / scales)
        # This restores each channel's offset, and cancels the rounding's error at the mean input.
        bias = own @ mean - (rounded * scales) @ ((mean - first) / steps)
        matrix = op.multiply(op.convert(op.constant(rounded.astype(np.int8)), "f32"), scales)
        product = op.add(op.matmul(levels, matrix, False, True), bias.astype(np.float32))
        node.output(0).replace(product.output(0))
