"""The precision and range of each float type, by its name, and rounding to one."""

import math
import sys
from typing import NamedTuple


class FloatFormat(NamedTuple):
    precision: int
    smallest_normal: float
    largest: float
    overflow: float = math.inf


FLOAT_FORMATS = {
    "float8_e4m3fn": FloatFormat(4, 2.0**-6, 448.0, overflow=math.nan),
    "float8_e5m2": FloatFormat(3, 2.0**-14, 57344.0),
    "float16": FloatFormat(11, 2.0**-14, 65504.0),
    "bfloat16": FloatFormat(8, 2.0**-126, 2.0**128 - 2.0**120),
    "float32": FloatFormat(24, 2.0**-126, 2.0**128 - 2.0**104),
    "float64": FloatFormat(53, sys.float_info.min, sys.float_info.max),
}


def round_to_float(value: float, format: FloatFormat) -> float:
    """Rounds once, to even. NumPy and ml_dtypes round twice on the way to some types."""
    precision = format.precision
    if isinstance(value, int):
        scale = max(abs(value).bit_length() - precision, 0)
        whole, rest = divmod(abs(value), 1 << scale)
        whole += 2 * rest + (whole & 1) > 1 << scale
    elif precision == 53 or value == 0 or math.isnan(value):
        return float(value)
    elif math.isinf(value):
        return math.copysign(format.overflow, value)
    else:
        scale = math.frexp(max(abs(value), format.smallest_normal))[1] - precision
        whole = round(math.ldexp(abs(value), -scale))
    overflows = scale > 0 and whole << scale > format.largest
    size = format.overflow if overflows else math.ldexp(whole, scale)
    return math.copysign(size, -1 if value < 0 else 1)
