"""What the compiler says about a format's spelling."""

from typing import NamedTuple

from .. import _native


class FormatFacts(NamedTuple):
    text: str
    # The name and the width of the format of its codes.
    element: str
    bits: int
    # "none", "tensor", "row", "group", "mx", "nvfp4" or "ggml".
    scaling: str
    # A group's rows and columns, in a matrix that is summed along its rows.
    block: tuple[int, int]
    # The code of the largest magnitude, and the least and the greatest value if those are fixed.
    top: float
    range: tuple[float, float] | None
    # The name of the type of the scales, or an empty string.
    scale_type: str
    has_zero_point: bool
    has_global_scale: bool
    # Whether it rounds to nearest, to the usual values of `element`.
    is_plain: bool
    is_ceiled: bool


def facts_of(format: str) -> FormatFacts:
    return FormatFacts(**_native.describe_format(format))
