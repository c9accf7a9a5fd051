"""The types of values in kernels.

Every value is a flat run of machine scalars, the type's `leaves`: an array is a pointer and its
extents, a tuple is its members' leaves end to end, and a module or a function has none. Joins,
calls and kernel parameters all work leaf by leaf, so a new type needs no new IR.
"""

from __future__ import annotations

import enum
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal, NamedTuple

import numpy as np

from ptxjit.errors import ArgumentError

Layout = Literal["C", "F", "A"]


class Space(enum.Enum):
    """Where memory is. A generic pointer may point into any of the others."""

    GLOBAL = "global"
    SHARED = "shared"
    LOCAL = "local"
    CONSTANT = "constant"
    GENERIC = "generic"


class Type:
    """The type of a value in a kernel."""

    @cached_property
    def leaves(self) -> tuple[Machine, ...]:
        return ()

    def __call__(self, *parameters: Any) -> Any:
        """`void(float32[:], int64)` is a signature."""
        for parameter in parameters:
            if not isinstance(parameter, Type):
                raise ArgumentError(f"a signature is made of types, but {parameter!r} is not one")
        return Signature(self, parameters)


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

    def __getitem__(self, axes: slice | tuple[slice, ...]) -> Array:
        """`float32[:, ::1]` is an array type; `::1` marks a contiguous last or first axis."""
        axes = axes if isinstance(axes, tuple) else (axes,)
        if any(axis not in (slice(None), slice(None, None, 1)) for axis in axes):
            raise ArgumentError(f"each axis of an array type is `:` or `::1`, but got {axes!r}")
        unit = [index for index, axis in enumerate(axes) if axis.step == 1]
        if not axes or unit == [len(axes) - 1]:
            return Array(self, len(axes), "C")
        if unit == [0]:
            return Array(self, len(axes), "F")
        if unit:
            raise ArgumentError("only the first or the last axis of an array type may be `::1`")
        return Array(self, len(axes), "A")


class Number(Element):
    """A bool, integer, float or complex type. There is one object for each.

    A weak type is that of a Python float or complex, which yields to float32.
    """

    def __init__(self, name: str, kind: str, bits: int, weak: bool = False) -> None:
        self.name = name
        self.kind = kind
        self.bits = bits
        self.weak = weak
        self.is_integral = kind in "biu"
        self.is_integer = kind in "iu"
        self.is_signed = kind == "i"
        self.is_float = kind == "f"
        self.is_complex = kind == "c"
        # The least and greatest values, for integral types.
        self.min = -(1 << (bits - 1)) if self.is_signed else 0
        self.max = (1 << (bits - self.is_signed)) - 1
        NUMBERS[name] = self

    def __repr__(self) -> str:
        return self.name

    def __reduce__(self) -> tuple[Any, ...]:
        return _number_named, (self.name,)

    def __call__(self, *arguments: Any) -> Any:
        """A signature when given types, and a cast, as in a kernel, when given a number."""
        if len(arguments) == 1 and not isinstance(arguments[0], Type):
            value = arguments[0]
            if self.is_integer and isinstance(value, int):
                value = self.wrap(value)
            return self.dtype.type(value)
        return super().__call__(*arguments)

    @cached_property
    def dtype(self) -> np.dtype[Any]:
        if self is bfloat16:
            import ml_dtypes  # noqa: F401  (Teaches NumPy the name.)
        dtype: np.dtype[Any] = np.dtype(self.strong.name)
        return dtype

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

    def wrap(self, value: int) -> int:
        """`value` modulo the range of this integral type."""
        return ((value - self.min) & ((1 << self.bits) - 1)) + self.min


NUMBERS: dict[str, Number] = {}


def _number_named(name: str) -> Number:
    return NUMBERS[name]


boolean = Number("bool", "b", 1)
int8 = Number("int8", "i", 8)
int16 = Number("int16", "i", 16)
int32 = Number("int32", "i", 32)
int64 = Number("int64", "i", 64)
uint8 = Number("uint8", "u", 8)
uint16 = Number("uint16", "u", 16)
uint32 = Number("uint32", "u", 32)
uint64 = Number("uint64", "u", 64)
float16 = Number("float16", "f", 16)
bfloat16 = Number("bfloat16", "f", 16)
float32 = Number("float32", "f", 32)
float64 = Number("float64", "f", 64)
complex64 = Number("complex64", "c", 64)
complex128 = Number("complex128", "c", 128)
pyfloat = Number("float", "f", 64, weak=True)
pycomplex = Number("complex", "c", 128, weak=True)


def integer_type(bits: int, signed: bool) -> Number:
    return NUMBERS[f"{'' if signed else 'u'}int{bits}"]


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
    """Its leaves are a pointer, the extents and, for layout "A" alone, the strides in bytes."""

    element: Element
    ndim: int
    layout: Layout
    space: Space = Space.GLOBAL

    def __post_init__(self) -> None:
        if self.ndim == 0 or (self.ndim == 1 and self.layout == "F"):
            object.__setattr__(self, "layout", "C")

    def __repr__(self) -> str:
        axes = [":"] * self.ndim
        if axes and self.layout != "A":
            axes[-1 if self.layout == "C" else 0] = "::1"
        prefix = "" if self.space is Space.GLOBAL else f"{self.space.value} "
        return f"{prefix}{self.element}[{', '.join(axes) or '()'}]"

    @cached_property
    def leaves(self) -> tuple[Machine, ...]:
        return (Pointer(self.space), *[int64] * (self.ndim * (2 if self.layout == "A" else 1)))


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
        return f"({', '.join(map(repr, self.members))}{',' * (len(self.members) == 1)})"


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
        return f"`{name}`" if isinstance(name, str) else type(self.value).__name__


void = Static(None)


class Signature(NamedTuple):
    """The types of a function's result and parameters. A result of None is left to inference."""

    return_type: Type | None
    args: tuple[Type, ...]

    def __repr__(self) -> str:
        result = "void" if self.return_type == void else self.return_type or ""
        return f"{result}({', '.join(map(repr, self.args))})"


def from_dtype(dtype: Any) -> Element:
    """The kernel type of a NumPy dtype, or of anything that `np.dtype` takes."""
    if isinstance(dtype, Element):
        return dtype.strong if isinstance(dtype, Number) else dtype
    try:
        dtype = np.dtype(dtype)
    except (TypeError, ValueError):
        raise ArgumentError(f"{dtype!r} is not a dtype") from None
    if dtype.name not in NUMBERS:
        raise ArgumentError(f"kernels have no type for the dtype {dtype}")
    return NUMBERS[dtype.name]
