"""The types of values in kernels.

Every value is a flat run of machine scalars, the type's `leaves`: an array is a pointer and its
extents, a tuple is its members' leaves end to end, and a module or a function has none. Joins,
calls and kernel parameters all work leaf by leaf, so a new type needs no new IR.
"""

from __future__ import annotations

import enum
import inspect
import math
from collections.abc import Callable
from dataclasses import dataclass, is_dataclass
from functools import cached_property
from typing import Any, Literal, NamedTuple

import numpy as np

from ptxjit.errors import ArgumentError
from ptxjit.float_formats import FLOAT_FORMATS, round_to_float

Layout = Literal["C", "F", "A"]


class Space(enum.Enum):
    """Where memory is. A generic pointer may point into any of the others."""

    GLOBAL = "global"
    SHARED = "shared"
    LOCAL = "local"
    CONSTANT = "constant"
    GENERIC = "generic"

    __hash__ = object.__hash__  # An enumeration's own is in Python, and passes hash many pointers.


class Type:
    """The type of a value in a kernel."""

    @cached_property
    def leaves(self) -> tuple[Machine, ...]:
        return ()

    def __call__(self, *parameters: Any) -> Any:
        """`void(float32[:], int64)` is a signature."""
        return Signature(self, tuple(map(as_type, parameters)))


class Element(Type):
    """A type that an array can hold."""

    @property
    def dtype(self) -> np.dtype[Any]:
        raise NotImplementedError

    @cached_property
    def itemsize(self) -> int:
        return self.dtype.itemsize

    @cached_property
    def alignment(self) -> int:
        return self.dtype.alignment

    # Without this, Python would iterate over a type through `__getitem__`.
    __iter__ = None

    def __getitem__(self, axes: slice | int | tuple[slice | int, ...]) -> Array:
        """`float32[:, ::1]` is an array type; `::1` marks a contiguous last or first axis.

        A number fixes an extent: `float32[:, 3]` is in C order, and `float32[::1, 3]` in Fortran's.
        """
        axes = axes if isinstance(axes, tuple) else (axes,)
        shape = tuple(axis if type(axis) is int and axis >= 0 else None for axis in axes)
        free = [axis for axis, extent in zip(axes, shape, strict=True) if extent is None]
        if any(axis not in (slice(None), slice(None, None, 1)) for axis in free):
            raise ArgumentError(
                f"each axis of an array type is `:` or `::1`, or an extent, but got {axes!r}"
            )
        unit = [index for index, axis in enumerate(axes) if axis == slice(None, None, 1)]
        if unit not in ([], [0], [len(axes) - 1]):
            raise ArgumentError("only the first or the last axis of an array type may be `::1`")
        if not unit and len(free) == len(axes):
            return Array(self, len(axes), "A")
        return Array(self, len(axes), "F" if unit == [0] else "C", shape=shape)


class Number(Element):
    """A bool, integer, float or complex type. There is one object for each.

    A weak type is that of a Python float or complex, which yields to float32.
    """

    def __init__(self, name: str, kind: str, bits: int, weak: bool = False) -> None:
        self.name = name
        self.kind = kind
        self.bits = self.bitwidth = bits  # The second is Numba's name.
        self.weak = weak
        self.is_integral = kind in "biu"
        self.is_integer = kind in "iu"
        self.is_signed = kind == "i"
        self.is_float = kind == "f"
        self.is_complex = kind == "c"
        # The least and greatest values, for integral types.
        self.min = -(1 << (bits - 1)) if self.is_signed else 0
        self.max = (1 << (bits - 1 if self.is_signed else bits)) - 1

    def __repr__(self) -> str:
        return self.name

    def __reduce__(self) -> tuple[Any, ...]:
        return _number_named, (self.name,)

    def __call__(self, *arguments: Any) -> Any:
        """A signature when given types, and a cast, as in a kernel, when given a number."""
        match arguments:
            case [value] if isinstance(value, int | float | complex | np.generic):
                return self.dtype.type(self.nearest(value))
            case [np.ndarray() as array]:
                return array.astype(self.dtype)
        return super().__call__(*arguments)

    def nearest(self, value: Any) -> Any:
        """The Python number that a cast of `value` to this type gives in a kernel."""
        value = value.item() if isinstance(value, np.generic) else value
        if self is boolean:
            return bool(value)
        if self.is_complex:
            return complex(self.component.nearest(value.real), self.component.nearest(value.imag))
        if not isinstance(value, int | float):
            raise ArgumentError(f"cannot cast {value!r} to {self}")
        if self.is_float:
            return round_to_float(value, FLOAT_FORMATS[self.strong.name])
        if isinstance(value, float):
            wide = uint64 if self is uint64 else int64
            value = 0 if math.isnan(value) else min(max(value, wide.min), wide.max)
        return self.wrap(int(value))

    @cached_property
    def dtype(self) -> np.dtype[Any]:
        if self in FROM_ML_DTYPES:
            import ml_dtypes  # noqa: F401  (Teaches NumPy the name.)
        dtype: np.dtype[Any] = np.dtype(self.strong.name)
        return dtype

    @cached_property
    def alignment(self) -> int:
        """As in CUDA, a complex number is aligned as a whole, so that one instruction loads it."""
        return self.itemsize

    @property
    def strong(self) -> Number:
        return {pyfloat: float64, pycomplex: complex128}[self] if self.weak else self

    @property
    def component(self) -> Number:
        """The type of the real part."""
        return {complex64: float32, complex128: float64, pycomplex: pyfloat}.get(self, self)

    @cached_property
    def leaves(self) -> tuple[Machine, ...]:
        return (self.component.strong,) * (2 if self.is_complex else 1)

    # As Numba calls them.
    underlying_float = component
    signed = property(lambda self: self.is_signed)
    minval, maxval = property(lambda self: self.min), property(lambda self: self.max)

    def wrap(self, value: int) -> int:
        """`value` modulo the range of this integral type."""
        return ((value - self.min) & ((1 << self.bits) - 1)) + self.min


NUMBERS: dict[str, Number] = {}


def _number(name: str, kind: str, bits: int, weak: bool = False) -> Number:
    NUMBERS[name] = Number(name, kind, bits, weak)
    return NUMBERS[name]


def _number_named(name: str) -> Number:
    return NUMBERS[name]


boolean = _number("bool", "b", 1)
int8 = _number("int8", "i", 8)
int16 = _number("int16", "i", 16)
int32 = _number("int32", "i", 32)
int64 = _number("int64", "i", 64)
uint8 = _number("uint8", "u", 8)
uint16 = _number("uint16", "u", 16)
uint32 = _number("uint32", "u", 32)
uint64 = _number("uint64", "u", 64)
float8_e4m3fn = _number("float8_e4m3fn", "f", 8)
float8_e5m2 = _number("float8_e5m2", "f", 8)
float16 = _number("float16", "f", 16)
bfloat16 = _number("bfloat16", "f", 16)
float32 = _number("float32", "f", 32)
float64 = _number("float64", "f", 64)
complex64 = _number("complex64", "c", 64)
complex128 = _number("complex128", "c", 128)
pyfloat = _number("float", "f", 64, weak=True)
pycomplex = _number("complex", "c", 128, weak=True)

FROM_ML_DTYPES = bfloat16, float8_e4m3fn, float8_e5m2  # NumPy itself lacks these.


class _NumpyInteger(Number):
    """An `np.int64`. A plain `int64` value is a Python `int`, which yields to an array's dtype."""

    def __reduce__(self) -> Any:
        return "numpy_int64"

    @property
    def strong(self) -> Number:
        return int64


numpy_int64: Number = _NumpyInteger("int64", "i", 64)


def precision(type: Number) -> int:
    """The bits in the significand of a float type, the leading one included."""
    return FLOAT_FORMATS[type.strong.name].precision


def smallest_normal(type: Number) -> float:
    return FLOAT_FORMATS[type.strong.name].smallest_normal


def largest_finite(type: Number) -> float:
    return FLOAT_FORMATS[type.strong.name].largest


def integer_type(bits: int, signed: bool) -> Number:
    return NUMBERS[f"{'' if signed else 'u'}int{bits}"]


@dataclass(frozen=True)
class Time(Element):
    """A datetime64 (`kind` "M") or a timedelta64 ("m"): an int64 count of `step` times `unit`."""

    kind: str
    unit: str = "generic"
    step: int = 1

    def __repr__(self) -> str:
        return self.dtype.name

    @property
    def dtype(self) -> np.dtype[Any]:
        unit = "" if self.unit == "generic" else f"[{self.step}{self.unit}]"
        return np.dtype(f"{self.kind}8{unit}")

    @cached_property
    def leaves(self) -> tuple[Machine, ...]:
        return (int64,)


@dataclass(frozen=True)
class Characters(Element):
    """NumPy's bytes (`kind` "S") or str ("U") of at most `length` codes, with zeros after them."""

    kind: str
    length: int

    def __repr__(self) -> str:
        return f"{self.kind}{self.length}"

    @property
    def dtype(self) -> np.dtype[Any]:
        return np.dtype(repr(self))

    @property
    def code(self) -> Number:
        return uint8 if self.kind == "S" else uint32

    @cached_property
    def leaves(self) -> tuple[Machine, ...]:
        return (self.code,) * self.length


@dataclass(frozen=True)
class Enumeration(Type):
    """A member of an `Enum` that is not an integer. Its one leaf is what `encode` gives."""

    members: type[enum.Enum]

    def __repr__(self) -> str:
        return self.members.__name__

    @cached_property
    def leaves(self) -> tuple[Machine, ...]:
        return (int64,)

    def encode(self, member: enum.Enum) -> int:
        """The bits of a flag, since flags combine, and otherwise the member's position."""
        if isinstance(member, enum.Flag):
            return int64.wrap(member.value)
        return list(self.members).index(member)


class IntegerEnumeration(Number):
    """A member of an `IntEnum` or an `IntFlag`, which serves wherever its value would."""

    def __init__(self, members: type[enum.Enum]) -> None:
        values = [member.value for member in members.__members__.values()] or [0]
        self._value_type = uint64 if max(values) > int64.max else int64
        if not self._value_type.min <= min(values) <= max(values) <= self._value_type.max:
            raise ArgumentError(f"the values of {members.__name__} do not fit in 64 bits")
        super().__init__(members.__name__, self._value_type.kind, 64)
        self.members = members

    def __reduce__(self) -> tuple[Any, ...]:
        return enum_type, (self.members,)

    @property
    def strong(self) -> Number:
        return self._value_type


_enum_types: dict[type[enum.Enum], Enumeration | IntegerEnumeration] = {}


def _refuse_own_operators(members: type[enum.Enum]) -> None:
    """A kernel applies these to the code of a member, and would never call the class's."""
    binary = "and or xor"
    names = "eq ne invert contains"
    if issubclass(members, int):
        binary += " add sub mul truediv floordiv mod divmod pow lshift rshift"
        names += " lt le gt ge neg pos abs bool int float index"
    elif not issubclass(members, enum.Flag):
        binary, names = "", "" if is_dataclass(members) else "eq ne"
    for name in (*names.split(), *(side + each for each in binary.split() for side in ("", "r"))):
        method = inspect.getattr_static(members, f"__{name}__", None)
        if inspect.isfunction(method) and method.__module__ != "enum":
            raise ArgumentError(
                f"the enum `{members.__name__}` has its own `__{name}__`, which a kernel cannot use"
            )


def enum_type(members: type[enum.Enum]) -> Enumeration | IntegerEnumeration:
    """The type of the members of an enum class."""
    if members not in _enum_types:
        _refuse_own_operators(members)
        kind = IntegerEnumeration if issubclass(members, int) else Enumeration
        _enum_types.setdefault(members, kind(members))
    return _enum_types[members]


@dataclass(frozen=True)
class Pointer(Type):
    space: Space

    def __repr__(self) -> str:
        return f"{self.space.value}*"

    @cached_property
    def leaves(self) -> tuple[Machine, ...]:
        return (self,)


Machine = Number | Pointer


@dataclass(frozen=True)
class Array(Type):
    """Its leaves are a pointer, the extents and, for layout "A" alone, the strides in bytes.

    `shape` has the extents that are constant, and None for the others. It is empty if none is.
    """

    element: Element
    ndim: int
    layout: Layout
    space: Space = Space.GLOBAL
    shape: tuple[int | None, ...] = ()

    def __post_init__(self) -> None:
        if self.shape and self.shape.count(None) == self.ndim:
            object.__setattr__(self, "shape", ())
        if self.ndim == 0 or (self.ndim == 1 and self.layout == "F"):
            object.__setattr__(self, "layout", "C")

    def __repr__(self) -> str:
        axes = [":"] * self.ndim
        if axes and self.layout != "A":
            axes[-1 if self.layout == "C" else 0] = "::1"
        order = ""
        if self.shape:
            pairs = zip(self.shape, axes, strict=True)
            axes = [axis if extent is None else str(extent) for extent, axis in pairs]
            if self.layout != "C" and axes[0] != "::1":
                order = "strided " if self.layout == "A" else "transposed "
        prefix = "" if self.space is Space.GLOBAL else f"{self.space.value} "
        return f"{prefix}{order}{self.element}[{', '.join(axes) or '()'}]"

    @property
    def extents(self) -> tuple[int | None, ...]:
        """`shape`, with an entry for every axis."""
        return self.shape or (None,) * self.ndim

    @cached_property
    def leaves(self) -> tuple[Machine, ...]:
        return (Pointer(self.space), *[int64] * (self.ndim * (2 if self.layout == "A" else 1)))

    @property
    def dtype(self) -> Element:  # As Numba calls it.
        return self.element

    def copy(
        self, dtype: Any = None, ndim: int | None = None, layout: Layout | None = None
    ) -> Array:
        """Likewise: this type with some parts changed."""
        element = self.element if dtype is None else from_dtype(dtype)
        return Array(
            element, self.ndim if ndim is None else ndim, layout or self.layout, self.space
        )


@dataclass(frozen=True)
class Struct(Type):
    """A fixed group of values. Two that differ only in `members` join member by member."""

    members: tuple[Type, ...]

    def __repr__(self) -> str:
        return type(self).__name__.lower()

    @cached_property
    def leaves(self) -> tuple[Machine, ...]:
        return tuple(leaf for member in self.members for leaf in member.leaves)


@dataclass(frozen=True, repr=False)
class Tuple(Struct):
    def __repr__(self) -> str:
        return repr(self.members)

    # As Numba calls them.
    types = property(lambda self: self.members)
    count = property(lambda self: len(self.members))


@dataclass(frozen=True)
class Optional(Type):
    """A value or None. The first leaf says whether the value is there."""

    inner: Type

    def __repr__(self) -> str:
        return f"{self.inner} or None"

    @cached_property
    def leaves(self) -> tuple[Machine, ...]:
        return (boolean, *self.inner.leaves)


class Static(Type):
    """One Python object, known when compiling: None, a string, a module, a function, a dtype."""

    def __init__(self, value: Any) -> None:
        self.value = value

    def _key(self) -> object:
        return self.value if isinstance(self.value, str | np.dtype) else id(self.value)

    def __eq__(self, other: object) -> bool:
        return (
            isinstance(other, Static)
            and type(self.value) is type(other.value)
            and self._key() == other._key()
        )

    def __hash__(self) -> int:
        return hash(self._key())

    def __repr__(self) -> str:
        if self.value is None or isinstance(self.value, Type | np.dtype):
            return str(self.value)
        name = getattr(self.value, "__name__", None)
        if not isinstance(name, str):
            return type(self.value).__name__
        if isinstance(self.value, type):
            return f"the class `{name}`"
        return f"the {'module' if inspect.ismodule(self.value) else 'function'} `{name}`"


void = Static(None)


class Signature(NamedTuple):
    """The types of a function's result and parameters. A result of None is left to inference."""

    return_type: Type | None
    args: tuple[Type, ...]

    def __repr__(self) -> str:
        result = "void" if self.return_type == void else self.return_type or ""
        return f"{result}({', '.join(map(repr, self.args))})"


TypeRule = Callable[[Any], Type | None]
_type_rules: list[TypeRule] = []


def type_rule(rule: TypeRule) -> TypeRule:
    """Teach signatures, dtypes and casts one more way to name a type.

    `rule` is given each structured `np.dtype`, and each object that is neither a dtype nor a type
    of ours, such as another library's type object. It returns None for what it does not know.
    """
    _type_rules.append(rule)
    return rule


def recognised(written: Any) -> Type | None:
    """`written` if it is a type, or else what a `type_rule` makes of it."""
    if isinstance(written, Type):
        return written
    return next((found for rule in _type_rules if (found := rule(written)) is not None), None)


def as_type(written: Any) -> Type:
    """The type that `written` names in a signature: a type, None, an enum class or a dtype."""
    if written is None:
        return void
    if isinstance(written, type) and issubclass(written, enum.Enum):
        return enum_type(written)
    if type(written) is tuple:
        return Tuple(tuple(map(as_type, written)))
    if (found := recognised(written)) is not None:
        return found
    if not isinstance(written, type | np.dtype | str):
        raise ArgumentError(f"a signature is made of types, but {written!r} is not one")
    return from_dtype(written)


def from_dtype(dtype: Any) -> Element:
    """The kernel type of a NumPy dtype, or of anything that `np.dtype` takes."""
    if not isinstance(dtype, np.dtype):
        if isinstance(found := recognised(dtype), Element):
            return found.strong if isinstance(found, Number) else found
        if found is not None:  # NumPy might take an array's type for that of its elements.
            raise ArgumentError(f"{dtype!r} is not a dtype")
        if isinstance(dtype, str) and NUMBERS.get(dtype) in FROM_ML_DTYPES:
            return NUMBERS[dtype]
        try:
            dtype = np.dtype(dtype)
        except (TypeError, ValueError, SyntaxError):
            raise ArgumentError(f"{dtype!r} is not a dtype") from None
    return _element_of(dtype)


_plain_elements: dict[np.dtype[Any], Element] = {}  # Reading a dtype's name takes microseconds.


def _element_of(dtype: np.dtype[Any]) -> Element:
    if dtype.names is not None and isinstance(record := recognised(dtype), Element):
        return record
    if dtype.kind in "mM":
        return Time(dtype.kind, *np.datetime_data(dtype))
    if dtype.kind in "SU" and dtype.itemsize:
        return Characters(dtype.kind, dtype.itemsize // (1 if dtype.kind == "S" else 4))
    if dtype not in _plain_elements:
        if dtype.name not in NUMBERS:
            raise ArgumentError(f"kernels have no type for the dtype {dtype}")
        _plain_elements[dtype] = NUMBERS[dtype.name]
    return _plain_elements[dtype]
