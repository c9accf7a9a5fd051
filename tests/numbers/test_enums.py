"""Enum members as constants, arguments and variables."""

import enum

import numpy as np
import pytest
from support import assert_marked_error, call

import ptxjit


class Shape(enum.Enum):
    CIRCLE = 10
    SQUARE = 2.5
    ROUND = 10
    NOTHING = 0


class Level(enum.IntEnum):
    LOW = -1
    OFF = 0
    HIGH = 2


class Mode(enum.StrEnum):
    FAST = "fast"
    SAFE = "safe"


class Access(enum.Flag):
    READ = 1
    WRITE = 4
    RUN = 8


class Bits(enum.IntFlag):
    A = 1
    B = 4


class Mixed(enum.Enum):
    PAIR = (1, 2)
    WORD = "word"


def agrees(function, *rows):
    compiled = [call(function, *row) for row in rows]
    assert compiled == [function(*row) for row in rows]


def test_plain_members_are_equal_only_to_themselves():
    def probe(shape, flip):
        other = Shape.SQUARE if flip else Shape.ROUND
        same = shape is other, shape == other, shape != other, shape is not Shape.CIRCLE
        return *same, shape == 10, shape == Level.OFF, bool(shape), shape.value, Shape.SQUARE.value

    agrees(probe, (Shape.CIRCLE, False), (Shape.SQUARE, False), (Shape.NOTHING, True))


def test_integer_members_are_numbers_too():
    def probe(level, table):
        best = max(level, Level.OFF)
        return level + 1, level * 0.5, table[level], level is Level.HIGH, level.value, best == 2

    agrees(probe, (Level.LOW, np.arange(3) * 7), (Level.HIGH, np.arange(3) * 7))


def test_string_members_equal_their_strings():
    agrees(lambda mode: (mode == "fast", "safe" != mode, Mode.SAFE.name == "SAFE"), *zip(Mode))


@pytest.mark.parametrize("flags", [Access, Bits])
def test_flags_combine(flags):
    first, second = list(flags)[:2]

    def probe(given):
        both = given | second
        return (
            both.value,
            (~given).value,
            first in both,
            bool(given & first),
            (both ^ given) is second,
        )

    agrees(probe, (first,), (first | second,), (flags(0),))


def test_looking_a_member_up_by_value():
    def probe(n):
        return Shape(n * 5) is Shape.CIRCLE, Level(n) is Level.OFF, Access(n * 2).value

    agrees(probe, (2,), (0,))
    with pytest.raises(ValueError, match="5 is not a valid Shape"):
        call(probe, 1)


def test_an_enum_in_a_signature_takes_only_its_members():
    @ptxjit.jit(ptxjit.void(ptxjit.int64[:], Level))
    def kernel(out, level):
        out[0] = level

    out = np.zeros(1, np.int64)
    kernel[1, 1](out, Level.LOW)
    assert out[0] == -1
    with pytest.raises(ptxjit.PtxjitError):
        kernel[1, 1](out, 2)


def test_what_is_not_known_until_run_time_is_refused():
    def value(member):
        member.value  # noqa: B018  # error: the values of Mixed share no type

    def arithmetic(member):
        member + 1  # error: cannot take Mixed and int64

    assert_marked_error(value, Mixed.PAIR)
    assert_marked_error(arithmetic, Mixed.PAIR)
    assert call(lambda: Mixed.PAIR.value) == (1, 2)


def test_an_operator_of_the_enums_own_is_never_passed_over():
    class Quarter(enum.IntEnum):
        FIRST = 0
        LAST = 3

        def __add__(self, turns):
            return (self.value + turns) % 4

    class Loose(enum.Enum):
        ONE = 1

        def __eq__(self, other):
            return self.value == other

    with pytest.raises(ptxjit.TypingError, match="its own `__add__`"):
        call(lambda turns: Quarter.LAST + turns, 1)
    with pytest.raises(ptxjit.ArgumentError, match="its own `__eq__`"):
        ptxjit.jit(lambda member: None)[1, 1](Loose.ONE)
