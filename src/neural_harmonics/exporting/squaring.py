"""`make_square` as ONNX operators, so that an exported file takes images of any size.

torch's exporter would fix the sizes that it was shown, so this part is written as text.
"""

from typing import TYPE_CHECKING

from neural_harmonics.data.formats.common import EIGHT_BIT
from neural_harmonics.data.preprocessing import Preprocessing

if TYPE_CHECKING:
    from onnx import ModelProto

INPUT, SQUARES = "images", "squares"

# With these settings, ONNX's filters are Pillow's. It has no Lanczos filter, and the cubic is near.
_SMOOTH = "antialias = 1, exclude_outside = 1"
_LINEAR = f'mode = "linear", {_SMOOTH}'
_CUBIC = f'mode = "cubic", cubic_coeff_a = -0.5, {_SMOOTH}'
_FILTERS = {"bicubic": _CUBIC, "lanczos": _CUBIC, "nearest": 'mode = "nearest"'}

_FOLDING = """
    backwards = Constant<value = int64[2] {{1, 0}}>()
    at0 = Constant<value = int64 {{0}}>()
    at1 = Constant<value = int64 {{1}}>()
    ratios = Div(given, shorter)
    real = Cast<to = 1>(ratios)
    roots = Sqrt(real)
    counts = Cast<to = 7>(roots)
    more = Add(given, counts)
    most = Sub(more, one)
    lengths = Div(most, counts)
    {rows}
    {columns}
    strips = Gather<axis = 3>(images, places1)
    pieces = Gather<axis = 2>(strips, places0)
    laid = Transpose<perm = [0, 1, 4, 3, 2, 5]>(pieces)
    swapped = Gather(counts, backwards)
    sides = Mul(lengths, swapped)
    outer = Shape<end = 2>(images)
    shape = Concat<axis = 0>(outer, sides)
    whole = Reshape(laid, shape)
"""
# The pixels of each piece along one axis, which is # here.
_PLACES = """
    count# = Gather(counts, at#)
    side# = Gather(given, at#)
    length# = Gather(lengths, at#)
    numbers# = Range(at0, count#, at1)
    spread# = Mul(numbers#, side#)
    starts# = Div(spread#, count#)
    column# = Unsqueeze(starts#, one)
    steps# = Range(at0, length#, at1)
    places# = Add(column#, steps#)
"""
# Pillow rounds to 8 bits after each axis, and in a smooth image a network notices that.
_ROUNDING = """
    levels# = Mul(resized#, white)
    nearest# = Round(levels#)
    bounded# = Clip(nearest#, black, white)
    unit# = Div(bounded#, white)
    kept# = Where(is_other, unit#, resized#)
"""
_TARGETS = {
    "crop": "scaled = Mul(given, side)\n wanted = Div(scaled, shorter)",
    "pad": """
        scaled = Mul(given, size)
        longer = ReduceMax(given)
        above = Cast<to = 11>(scaled)
        below = Cast<to = 11>(longer)
        exact = Div(above, below)
        rounded = Round(exact)
        near = Cast<to = 7>(rounded)
        least = Constant<value = int64 {1}>()
        wanted = Max(near, least)
    """,
}


def taking_any_size(model: "ModelProto", how: Preprocessing) -> "ModelProto":
    """Put the resizing before a model of `SQUARES`. An image of its size already is left alone."""
    import onnx
    from onnxscript.optimizer import remove_unused_nodes

    transform, size = how.transform if how.fit != "pad" else None, how.size
    side = int(size / (transform.crop_pct if transform else 1) + 1e-6)
    rows, columns = (_PLACES.replace("#", axis) for axis in "01")
    folding = _FOLDING.format(rows=rows, columns=columns)
    halving = "Round" if transform and transform.offset == "round" else "Floor"
    resizing = _FILTERS.get(how.transform.interpolation if how.transform else "", _LINEAR)
    rounding = _ROUNDING if [*how.ranges] == [EIGHT_BIT] else "kept# = Identity(resized#)"
    bands = how.channels
    text = f"""
    squaring (float[N, {bands}, H, W] images) => (float[N, {bands}, {size}, {size}] done)
    {{
        size = Constant<value = int64[2] {{{size}, {size}}}>()
        side = Constant<value = int64[2] {{{side}, {side}}}>()
        axes = Constant<value = int64[2] {{2, 3}}>()
        black = Constant<value = float {{0}}>()
        white = Constant<value = float {{255}}>()
        one = Constant<value = int64[1] {{1}}>()
        two = Constant<value = int64[1] {{2}}>()
        half = Constant<value = float {{0.5}}>()

        given = Shape<start = 2>(images)
        shorter = ReduceMin(given)
        {folding if how.fit == "fold" else "whole = Identity(images)"}
        {_TARGETS.get(how.fit, "wanted = Identity(side)")}
        gaps = Sub(given, size)
        distance = ReduceL1(gaps)
        is_other = Cast<to = 9>(distance)
        target = Where(is_other, wanted, size)
        three = Shape<end = 3>(whole)
        width = Slice(target, one, two)
        sizes0 = Concat<axis = 0>(three, width)
        resized0 = Resize<{resizing}>(whole, , , sizes0)
        {rounding.replace("#", "0")}
        outer_sides = Shape<end = 2>(images)
        sizes1 = Concat<axis = 0>(outer_sides, target)
        resized1 = Resize<{resizing}>(kept0, , , sizes1)
        {rounding.replace("#", "1")}

        spare = Sub(target, size)
        spare_real = Cast<to = 1>(spare)
        halves = Mul(spare_real, half)
        corner_real = {"Ceil" if how.fit == "pad" else halving}(halves)
        corner = Cast<to = 7>(corner_real)
        before = Neg(corner)
        after = Sub(corner, spare)
        margins = Concat<axis = 0>(before, after)
        done = Pad(kept1, margins, black, axes)
    }}
    """
    first = onnx.helper.make_model(
        onnx.parser.parse_graph(text), opset_imports=model.opset_import, ir_version=model.ir_version
    )
    remove_unused_nodes(first)  # onnxruntime would warn of each.
    first = onnx.compose.add_prefix(first, "squaring/", rename_inputs=False)
    return onnx.compose.merge_models(first, model, [("squaring/done", SQUARES)])
