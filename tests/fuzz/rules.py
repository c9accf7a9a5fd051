"""The documented rules for numbers, in plain Python. Nothing here comes from ptxjit.

Integers are Python ints and floats are Python floats. Types are names, which the generator tracks.
"""

import math
import operator

import numpy as np

SIGNED = ["int8", "int16", "int32", "int64"]
UNSIGNED = ["uint8", "uint16", "uint32", "uint64"]
FLOATS = ["float32", "float64", "float"]  # The last is a Python float, which is weak.
# Some integer type or bool, but not uint32 or uint64. Joins may widen it, but keep its value.
SMALL = "small"


def arithmetic_type(left, right):
    return next(
        (type for type in ("float64", "float32", "float", "uint64") if type in (left, right)),
        "int64",
    )


def common_type(left, right):
    if left == right:
        return left
    type = arithmetic_type(left, right)
    return SMALL if SMALL in (left, right) and type == "int64" else type


def cast(type, value):
    if type == "bool":
        return bool(value)
    if type in FLOATS:
        if type != "float32":
            return float(value)
        # Straight from the integer, since going by way of a double would round twice.
        return float(np.array(value).astype(np.float32))
    if isinstance(value, float):
        low, high = (0, 2**64 - 1) if type == "uint64" else (-(2**63), 2**63 - 1)
        value = 0 if math.isnan(value) else int(min(max(value, low), high))
    if type == SMALL:
        return value
    bits = int(type.removeprefix("u").removeprefix("int"))
    low = -(1 << bits - 1) if type in SIGNED else 0
    return (value - low) % (1 << bits) + low


_OPERATORS = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "/": lambda a, b: float(np.float64(a) / b),
    "//": lambda a, b: b and a // b,
    "%": lambda a, b: b and a % b,
    "&": operator.and_,
    "|": operator.or_,
    "^": operator.xor,
    "min": min,
    "max": max,
}


def apply(symbol, type, left, right):
    return cast(type, _OPERATORS[symbol](cast(type, left), cast(type, right)))


def shift(symbol, type, value, count):
    count = count if 0 <= count < 64 else 64
    return cast(type, value << count if symbol == "<<" else value >> count)


def sqrt(type, value):
    return cast(type, float(np.sqrt(cast(type, value))))
