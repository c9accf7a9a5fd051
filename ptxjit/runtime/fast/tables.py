"""The tables that drive the stub. Each is a row of int64s, with an object given as its `id`.

A row's class names its words, for the Python that fills it in and for the stub that reads it.
A field that leads to further rows is the address of their count, which they follow.
"""

from __future__ import annotations

import enum
import functools
import itertools
from array import array
from collections.abc import Iterable, Sequence
from typing import Any


class Row(enum.IntEnum):
    @staticmethod
    def _generate_next_value_(name: str, start: int, count: int, last_values: list[Any]) -> int:
        return count


class Env(Row):
    """What all kernels share. Those with CPython's names are addresses in its C API."""

    PyBytes_FromStringAndSize = enum.auto()
    PyDict_GetItemWithError = enum.auto()
    PyErr_Clear = enum.auto()
    PyErr_ExceptionMatches = enum.auto()
    PyErr_Occurred = enum.auto()
    PyEval_RestoreThread = enum.auto()
    PyEval_SaveThread = enum.auto()
    PyGILState_Ensure = enum.auto()
    PyGILState_Release = enum.auto()
    PyLong_AsLongLongAndOverflow = enum.auto()
    PyMethod_New = enum.auto()
    PyNumber_Float = enum.auto()
    PyObject_CallOneArg = enum.auto()
    PyObject_GetAttr = enum.auto()
    PyObject_Vectorcall = enum.auto()
    PyType_GenericAlloc = enum.auto()
    PyType_IsSubtype = enum.auto()
    Py_DecRef = enum.auto()
    Py_IncRef = enum.auto()

    NONE = enum.auto()
    TRUE = enum.auto()
    ZERO = enum.auto()
    INT = enum.auto()
    NUMPY_INT = enum.auto()
    TUPLE = enum.auto()
    EXCEPTION = enum.auto()
    STREAM = enum.auto()
    KERNEL = enum.auto()
    DISPATCHER = enum.auto()
    LAUNCHER = enum.auto()
    NATIVE_LAUNCHER = enum.auto()
    THREAD_LOCAL = enum.auto()
    STREAM_NAME = enum.auto()
    MAILBOX_OF = enum.auto()
    REBOUND = enum.auto()
    CALL = enum.auto()  # The address of the stub's `call`.
    # The Python functions that take what the stub declines.
    PLAIN_SUBSCRIPT = enum.auto()
    PLAIN_CALL = enum.auto()
    GIVES_CHOICE = enum.auto()  # Whether a launch returns its `Choice.OWNER`, rather than None.

    # Where in their objects the slots of these names are.
    device = enum.auto()
    direct = enum.auto()
    handle = enum.auto()
    launch_record = enum.auto()
    dispatcher = enum.auto()
    last = enum.auto()
    plans = enum.auto()


class Launcher(Row):
    """What follows the header of a launcher. One that Python made has only the first two."""

    CONFIGURATION = enum.auto()
    KERNEL = enum.auto()
    VECTORCALL = enum.auto()  # 0 in one that serves only to lead the stub to its `Env`.
    TABLE = enum.auto()  # The address of that.


class Plan(Row):
    """For one pattern of arguments on one device."""

    GIVEN = enum.auto()  # How many arguments the caller writes.
    DEFAULTS = enum.auto()  # A tuple of those that follow.
    WIDTH = enum.auto()  # Of each line of `Scratch`.
    WORDS = enum.auto()  # Rows of one word: those of an earlier launch, for steps to overwrite.
    STEPS = enum.auto()
    WATCHES = enum.auto()
    SNAPSHOT = enum.auto()
    ARRAYS = enum.auto()  # Rows of one word: the position of a pointer.
    PAIRS = enum.auto()
    CHOICES = enum.auto()
    DEVICE = enum.auto()
    DIRECTION = enum.auto()  # The address of the device's.
    LAST_STREAM = enum.auto()  # Likewise.
    LIBRARY_STREAM = enum.auto()  # Called with the device, if another library has a say; or 0.
    GET_CONTEXT = enum.auto()  # cuCtxGetCurrent, or 0
    CONTEXT = enum.auto()
    IS_CAPTURING = enum.auto()  # cuStreamIsCapturing, or 0


class Step(Row):
    """Checks one object, and turns it into words."""

    ACTION = enum.auto()
    SOURCE = enum.auto()  # Its place in `Scratch.OBJECTS`.
    CLASS = enum.auto()
    POSITION = enum.auto()  # Where the words go; for a group, where its members go.
    COUNT = enum.auto()  # Of those words or members.
    READER = enum.auto()  # A function of the object, which returns None to decline.
    EXPECTED = enum.auto()
    LOW = enum.auto()
    HIGH = enum.auto()


class Action(Row):
    SAME = enum.auto()  # It must be the object EXPECTED.
    INTEGER = enum.auto()  # From LOW to HIGH.
    FLOAT32 = enum.auto()
    FLOAT64 = enum.auto()
    OUR_ARRAY = enum.auto()  # Its `launch_record`, or else READER, gives a `Record`.
    OTHER_ARRAY = enum.auto()  # READER gives a `Record`.
    WORDS = enum.auto()  # READER gives the words, as bytes.
    GROUP = enum.auto()  # It is a tuple, or READER gives one.


class Record(Row):
    """An array, as bytes. Its extents and then its strides follow the pointer."""

    KIND = enum.auto()  # Stands for its type, its device, and whether it can be written.
    BELOW = enum.auto()  # How many bytes of it lie before the pointer.
    SIZE = enum.auto()  # Of its span, in bytes.
    POINTER = enum.auto()


class Watch(Row):
    """Something that the kernel read from outside itself."""

    IS_ITEM = enum.auto()  # Of a dict, rather than an attribute.
    HOLDER = enum.auto()
    NAME = enum.auto()
    VALUE = enum.auto()  # 0 if it was not bound.


class Pair(Row):
    """The positions of two arrays, which must not meet if the launch is to count as disjoint."""

    WRITTEN = enum.auto()
    OTHER = enum.auto()


class Choice(Row):
    """A variant."""

    GUARDS = enum.auto()
    METER = enum.auto()  # The address of its `Meter.words`; see `dispatch.meters`.
    OWNER = enum.auto()  # Becomes the dispatcher's `last`.
    COPY = enum.auto()  # Where the lines of `Scratch` that describe the launch are then kept.
    MAX_THREADS = enum.auto()
    MAX_SHARED_BYTES = enum.auto()
    GEOMETRY = enum.auto()  # A `Resize` for each size of the launch, or 0 to keep the user's.
    IS_REVERSIBLE = enum.auto()
    REPORTS = enum.auto()
    TOKEN = enum.auto()
    LAUNCH = enum.auto()  # cuLaunchKernelEx, or what stands for it.
    FUNCTION = enum.auto()
    ATTRIBUTE = enum.auto()  # The address of a CUlaunchAttribute, or 0.


class Resize(Row):
    """One of `Geometry.rules`."""

    DIVISOR = enum.auto()
    REPLACEMENT = enum.auto()
    ADDITION = enum.auto()


class Guard(Row):
    """Every fact is some of these: one word of `Scratch` is in a range, with some bits clear."""

    INDEX = enum.auto()
    LOW = enum.auto()
    HIGH = enum.auto()
    MASK = enum.auto()


class Scratch(Row):
    """The lines of a launch's working memory. Those before OBJECTS describe the launch."""

    SHAPE = enum.auto()
    WORDS = enum.auto()
    STARTS = enum.auto()  # Of each array's span, at the position of its pointer.
    SIZES = enum.auto()
    OBJECTS = enum.auto()
    OWNED = enum.auto()  # References to drop at the end, at the place of their source.
    POINTERS = enum.auto()  # To the words, as the driver takes them.


class Shape(Row):
    GRID_X = enum.auto()
    GRID_Y = enum.auto()
    GRID_Z = enum.auto()
    BLOCK_X = enum.auto()
    BLOCK_Y = enum.auto()
    BLOCK_Z = enum.auto()
    SHARED_BYTES = enum.auto()
    BLOCKS = enum.auto()
    THREADS = enum.auto()
    DISJOINT = enum.auto()
    SPARE = enum.auto()  # For the results that C functions give through a pointer.


class Tables:
    """Makes rows, and keeps alive all that they point to."""

    def __init__(self) -> None:
        self._kept: list[object] = []

    def id(self, value: object) -> int:
        self._kept.append(value)
        return id(value)

    def address(self, words: array[int]) -> int:
        self._kept.append(words)
        return words.buffer_info()[0]

    def rows(self, rows: Sequence[Sequence[int]]) -> int:
        return self.address(with_count(rows))


def with_count(rows: Sequence[Sequence[int]]) -> array[int]:
    """Their number, and then their words."""
    return _unsigned(itertools.chain([len(rows)], *rows))


def row(layout: type[Row], **fields: int) -> list[int]:
    """Fields that are not named are 0."""
    return list((_blank(layout) | fields).values())


@functools.cache
def _blank(layout: type[Row]) -> dict[str, int]:
    return dict.fromkeys(layout.__members__, 0)


def packed(words: Iterable[int]) -> bytes:
    """Each may be given as signed or as unsigned."""
    return _unsigned(words).tobytes()


def _unsigned(words: Iterable[int]) -> array[int]:
    listed = list(words)
    try:
        return array("Q", listed)
    except OverflowError:
        return array("Q", [word & (2**64 - 1) for word in listed])
