"""Rewrites right PTX that the assembler of CUDA 13.0, in drivers of the 580 series, gets wrong."""

from __future__ import annotations

import re
from collections import defaultdict

from ptxjit.ir.flow import reachable

_STORE = re.compile(r"^\t(st\.\S*\.[bus](\d+) \t\[[^\]]*\], )(.*);$", re.MULTILINE)
_SIGN_CHANGE = re.compile(r"^\t(neg|abs)\.s(\d+) \t(%\w+), (%\w+);$", re.MULTILINE)
_CHOICE_OF_MINUS_ZERO = re.compile(r"selp\.f32( \t.*0f80000000)")
_FROM_INTEGER = re.compile(r"\tcvt\.rn\.b?f\d+\.[su]\d+ \t(%\w+)")
_FLOAT_NEGATION = re.compile(r"\tneg\.b?f(\d+) \t(%\w+), (%\w+);")
_MINIMUM = re.compile(r"^\tmin\.(f(16|32|64)(x2)?) \t(%\w+), (\S+), (\S+);$", re.MULTILINE)
_ONES = "0x3C00", "1006648320", "0f3F800000", "0d3FF0000000000000"  # The second is two halves.
_ONE_IN_REGISTER = re.compile(rf"\tmov\.\w+ \t(%\w+), (?:{'|'.join(_ONES)});")
_TEST_OF_ONE = re.compile(r"^\tsetp\.(lt|geu|le|gtu)(\.f32 \t.*, )0f3F800000;$", re.MULTILINE)
# The same tests, against the float32 just below or above 1.
_BESIDE_ONE = {
    "lt": ("le", "0f3F7FFFFF"),
    "geu": ("gtu", "0f3F7FFFFF"),
    "le": ("lt", "0f3F800001"),
    "gtu": ("geu", "0f3F800001"),
}
_BOUNDED = re.compile(r"\b(?:abs|(?:ex2|sin|cos|tanh)\.approx)(?:\.ftz)?\.f32\s+(%\w+)")
_KEEPS_BOUNDS = re.compile(r"\t(?:mov\.b32|(?:neg|selp|min|max)\.f32) \t(%\w+), (.*);")
_ORDERED_TEST = re.compile(r"^\tsetp\.([lg][te])\.f32 \t(%\w+), (\S+), (\S+);$", re.MULTILINE)
_OPPOSITES = {"lt": "geu", "le": "gtu", "gt": "leu", "ge": "ltu"}
_NARROW_EXTREME = re.compile(r"\b(?:min|max)\.[su]16")
_EQUALITY = re.compile(r"^\tsetp\.eq(\.[bsu](?:16|32) \t(%\w+), .*;)$", re.MULTILINE)
_REGISTER = re.compile(r"%(rd|rs|r)\d+")
_BITS = {"rs": 16, "r": 32, "rd": 64}


def avoid_assembler_faults(ptx: str) -> str:
    ptx = _SIGN_CHANGE.sub(_wrapping, _STORE.sub(_truncating, ptx))
    return _without_saturation(_heeding_nan(_keeping_minus_zero(_apart_from_extremes(ptx))))


def _apart_from_extremes(ptx: str) -> str:
    """In 16 bits, the assembler gives `max(x, 5) == 5` the answer to `max(x, 5) == x`.

    It sees through conversions and pairs, but leaves `!=` alone, and negating a predicate is free.
    """
    if not _NARROW_EXTREME.search(ptx):
        return ptx
    return _EQUALITY.sub(r"\tsetp.ne\1\n\tnot.pred \t\2, \2;", ptx)


def _keeping_minus_zero(ptx: str) -> str:
    """The assembler gives +0.0 for -0.0 in a choice of that or ±1.0, and in `-float(test)`.

    So those are done on bits.
    """
    whole = set(_FROM_INTEGER.findall(ptx))

    def by_bits(found: re.Match[str]) -> str:
        bits, result, operand = found.groups()
        flip = f"\txor.b{bits} \t{result}, {operand}, {1 << (int(bits) - 1):#x};"
        return flip if operand in whole else found[0]

    return _CHOICE_OF_MINUS_ZERO.sub(r"selp.b32\1", _FLOAT_NEGATION.sub(by_bits, ptx))


def _heeding_nan(ptx: str) -> str:
    """The assembler knows the range of `abs(x)`, and takes `abs(x) > -1` for true even of NaN.

    It leaves the opposite test alone, and negating a predicate is free.
    """
    bounded = _BOUNDED.findall(ptx)
    if not bounded:
        return ptx
    users = defaultdict(list)
    for result, operands in _KEEPS_BOUNDS.findall(ptx):
        for operand in operands.split(", "):
            users[operand].append(result)
    known = set(reachable(bounded, users.__getitem__))

    def by_opposite(found: re.Match[str]) -> str:
        test, result, left, right = found.groups()
        if known.isdisjoint((left, right)):
            return found[0]
        opposite = f"setp.{_OPPOSITES[test]}.f32 \t{result}, {left}, {right};"
        return f"\t{opposite}\n\tnot.pred \t{result}, {result};"

    return _ORDERED_TEST.sub(by_opposite, ptx)


def _without_saturation(ptx: str) -> str:
    """The assembler makes `max(min(x, 1), 0)` one saturating step, which gives 0 for NaN, not 1.

    It finds the minimum in a comparison with a select too. The forms written here cost the same,
    since negating an operand is free, but it takes neither for a minimum.
    """
    if not any(one in ptx for one in _ONES):
        return ptx
    ones = {*_ONES, *_ONE_IN_REGISTER.findall(ptx)}

    def by_maximum(found: re.Match[str]) -> str:
        type, bits, is_pair, result, left, right = found.groups()
        if ones.isdisjoint((left, right)):
            return found[0]
        return (
            f"\t{{ .reg .b{32 if is_pair else bits} %left, %right;"
            f" neg.{type} %left, {left}; neg.{type} %right, {right};\n"
            f"\tmax.{type} \t%left, %left, %right; neg.{type} {result}, %left; }}"
        )

    def beside_one(found: re.Match[str]) -> str:
        test, limit = _BESIDE_ONE[found[1]]
        return f"\tsetp.{test}{found[2]}{limit};"

    return _TEST_OF_ONE.sub(beside_one, _MINIMUM.sub(by_maximum, ptx))


def _wrapping(found: re.Match[str]) -> str:
    """The assembler forgets that `abs`, and `neg` of 16 bits, wrap at the least integer.

    And it loses a `neg` of 32 bits where it joins two minima or maxima into one instruction.
    """
    operation, bits, result, operand = found.groups()

    def negated(into: str) -> str:
        if bits == "16":
            return f"mul.lo.s16 \t{into}, {operand}, -1;"
        if bits == "32":
            return f"not.b32 \t{into}, {operand}; add.s32 \t{into}, {into}, 1;"
        return f"neg.s{bits} \t{into}, {operand};"

    if operation == "neg":
        return f"\t{negated(result)}"
    larger = f"max.s{bits} \t{result}, {operand}, %minus;"
    return f"\t{{ .reg .b{bits} %minus; {negated('%minus')}\n\t{larger} }}"


def _truncating(store: re.Match[str]) -> str:
    """A store that is narrower than its register keeps the low bits, and LLVM relies on that.

    But where a float instruction made the register, the assembler converts its value to an integer
    instead. An explicit `cvt` is right everywhere, and costs no instruction.
    """
    bits = int(store[2])
    lines: list[str] = []

    def narrowed(register: re.Match[str]) -> str:
        width = _BITS[register[1]]
        if width <= bits:
            return register[0]
        name = f"%low{len(lines)}"
        lines.append(f".reg .b{bits} {name}; cvt.u{bits}.u{width} {name}, {register[0]};")
        return name

    values = _REGISTER.sub(narrowed, store[3])
    return f"\t{{ {' '.join(lines)}\n\t{store[1]}{values}; }}" if lines else store[0]
