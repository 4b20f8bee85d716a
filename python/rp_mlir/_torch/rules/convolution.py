"""Convolutions, plain and transposed, and their gradients."""

from collections.abc import Sequence

from ..builder import current
from ..region_ops import Window, reduce
from ..shape_ops import reshape, reverse, transpose
from ..values import Shape, Value, emit, full, wide, working_type
from .table import Call, rule


def _convolve(
    x: Value, kernel: Value, windows: Sequence[Window], shape: Shape, layout: str, groups: str, gaps: Sequence[int] = ()
) -> Value:
    """Chooses the padding at the end so that the result has `shape`. In `layout`, {0} stands for the spatial dims."""
    if x.count == 0 or kernel.count == 0:
        return full(shape, 0, working_type(x.dtype))
    gaps = list(gaps or [1] * len(windows))
    lengths = ((size - 1) * gap + 1 for size, gap in zip(x.shape[2:], gaps, strict=True))
    windows = list(map(Window.padded_for, windows, shape[2:], lengths))
    window = (
        f"stride = {[w.stride for w in windows]}, pad = {[[w.before, w.after] for w in windows]}, "
        f"lhs_dilate = {gaps}, rhs_dilate = {[w.dilation for w in windows]}"
    )
    layout = layout.format(", ".join(map(str, range(len(windows)))))
    text = f"stablehlo.convolution({x}, {kernel}) dim_numbers = {layout}, window = {{{window}}}"
    marks = current.get().contraction_marks(is_convolution=True)
    return emit(text, [x, kernel], shape, working_type(x.dtype), groups, marks)


def _counts(features: int = 1, batches: int = 1) -> str:
    return f"feature_group_count = {features} : i64, batch_group_count = {batches} : i64"


_PLAIN = "[b, f, {0}]x[o, i, {0}]->[b, f, {0}]"


def _plain(x: Value, kernel: Value, windows: Sequence[Window], groups: int, shape: Shape) -> Value:
    return _convolve(x, kernel, windows, shape, _PLAIN, _counts(groups))


def _transposed(x: Value, kernel: Value, windows: Sequence[Window], groups: int, shape: Shape) -> Value:
    """The adjoint of `_plain`."""
    inputs, outputs, *sizes = kernel.shape
    kernel = transpose(reshape(kernel, (groups, inputs // groups, outputs, *sizes)), [0, 2, 1, *range(3, x.rank + 1)])
    kernel = reverse(reshape(kernel, (groups * outputs, inputs // groups, *sizes)), range(2, x.rank))
    mirrored = [Window(w.size, 1, w.dilation, w.span - 1 - w.before) for w in windows]
    return _convolve(x, kernel, mirrored, shape, _PLAIN, _counts(groups), [w.stride for w in windows])


def _windows(call: Call, kernel: Value) -> list[Window]:
    """A list of one number applies to every dimension."""
    given = (list(call.arguments[name]) * kernel.rank for name in ("stride", "dilation", "padding"))
    return list(map(Window, kernel.shape[2:], *given))


@rule("convolution _convolution")
def convolution(call: Call, x: Value, kernel: Value, bias: Value | None, *_: object) -> Value:
    convolve = _transposed if call.arguments["transposed"] else _plain
    y = convolve(x, kernel, _windows(call, kernel), call.arguments["groups"], call.shape)
    return y if bias is None else y + reshape(wide(bias), (bias.count, *[1] * (y.rank - 2)))


@rule("convolution_backward")
def convolution_backward(call: Call, gradient: Value, x: Value, kernel: Value, *_: object) -> list[Value]:
    windows, groups, is_transposed = _windows(call, kernel), call.arguments["groups"], call.arguments["transposed"]
    of_input = (_plain if is_transposed else _transposed)(gradient, kernel, windows, groups, x.shape)
    # The kernel's gradient sums over the batch, so the batch and the features change roles.
    image, weights = (gradient, x) if is_transposed else (x, gradient)
    swapped = [Window(size, w.dilation, w.stride, w.before) for size, w in zip(weights.shape[2:], windows, strict=True)]
    layout = "[f, b, {0}]x[i, o, {0}]->[f, b, {0}]"
    of_kernel = _convolve(image, weights, swapped, kernel.shape, layout, _counts(batches=groups))
    return [of_input, of_kernel, reduce("add", wide(gradient), [0, *range(2, x.rank)])]
