"""The functions of `fp16`, for bfloat16, and those that CUDA adds for it."""

import math
from typing import Any

import numpy as np

from ptxjit.compat import lacking
from ptxjit.intrinsics.numbers import fp16
from ptxjit.intrinsics.numbers.maths import fma
from ptxjit.types import bfloat16 as bfloat16, float32


def _saturated(x: Any) -> Any:
    return min(x, 1) if x > 0 else 0


_MEANINGS: dict[str, Any] = {
    **fp16.MEANINGS,
    **{f"{name}_rn": fp16.MEANINGS[name] for name in ("hadd", "hsub", "hmul")},
    "hadd_sat": (2, lambda a, b: _saturated(a + b), "`a + b`, within 0 to 1"),
    "hsub_sat": (2, lambda a, b: _saturated(a - b), "`a - b`, within 0 to 1"),
    "hmul_sat": (2, lambda a, b: _saturated(a * b), "`a * b`, within 0 to 1"),
    "hfma_sat": (3, lambda a, b, c: _saturated(fma(a, b, c)), "`a * b + c`, within 0 to 1"),
    "hfma_relu": (3, lambda a, b, c: np.maximum(fma(a, b, c), 0), "`a * b + c`, or 0 if less"),
    "hmax_nan": (2, np.maximum, "The greater of two numbers, or a NaN"),
    "hmin_nan": (2, np.minimum, "The lesser of two numbers, or a NaN"),
    "hisnan": (1, math.isnan, "Whether `x` is a NaN"),
    "hisinf": (1, lambda x: (x == math.inf) - (x == -math.inf), "The sign of an infinity, or 0"),
    "hequ": (2, lambda a, b: not (a < b or a > b), "`a == b`, but true for a NaN"),
    "hneu": (2, lambda a, b: a != b, "`a != b`"),
    "hgeu": (2, lambda a, b: not a < b, "`a >= b`, but true for a NaN"),
    "hgtu": (2, lambda a, b: not a <= b, "`a > b`, but true for a NaN"),
    "hleu": (2, lambda a, b: not a > b, "`a <= b`, but true for a NaN"),
    "hltu": (2, lambda a, b: not a >= b, "`a < b`, but true for a NaN"),
}
for _name, (_arity, _meaning, _summary) in _MEANINGS.items():
    globals()[_name] = fp16.declare(_name, _arity, _meaning, _summary, bfloat16)

float32_to_bfloat16 = float64_to_bfloat16 = float2bfloat16 = double2bfloat16 = bfloat16
bfloat16_to_float32 = bfloat162float = float32


def __getattr__(name: str) -> Any:
    raise lacking.error("cuda.bf16", name)
