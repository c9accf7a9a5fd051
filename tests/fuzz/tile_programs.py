"""Writes random kernels of tiles.

Every tile holds whole numbers, and has a known bound within which its dtype is exact. So the order
of sums and fusion change nothing, and results must equal NumPy's. Only a last step may round.
"""

import math
from contextlib import contextmanager
from random import Random
from typing import NamedTuple

import numpy as np

from fuzz import tile_model
from fuzz.tile_arrays import LARGEST_INPUT, random_argument

EXACT_TO = {
    "bool": 1, "int8": 127, "uint8": 255, "int16": 2**15 - 1, "int32": 2**24, "int64": 2**24,
    "float8_e5m2": 8, "float8_e4m3fn": 16, "bfloat16": 256, "float16": 2048,
    "float32": 2**24, "float64": 2**24,
}  # fmt: skip
_COMMON = ["float32"] * 4 + ["bfloat16", "float16", "int32"] * 2 + list(EXACT_TO)
_FACTORS = ["bfloat16", "float16"] * 4 + ["int8", "float8_e4m3fn", "float8_e5m2", "float32"] * 2
_FACTORS += ["uint8", "int32", "float64"]
_ODD_EXTENTS = [1, 2, 3, 5, 8, 16, 17, 24, 31, 32, 40, 48, 64, 65, 96, 100, 128]
_TIDY_EXTENTS = [16, 32, 64, 64, 128, 128, 256]
_SMALL = 7  # The bound of a tile that has been made small.
_TRIPS = 6  # The most that a loop makes.


class Program(NamedTuple):
    source: str
    grid: tuple[int, int]
    threads: int
    arguments: list  # The arrays. After them come `trips`, `count` and `factor`.
    scalars: tuple[int, int, float]
    largest: int  # The most elements in a tile.


class Tile(NamedTuple):
    name: str
    shape: tuple[int, ...]
    dtype: str
    bound: int

    def __str__(self):
        return self.name


def generate(seed):
    return _Writer(Random(seed)).program()


def _spelt(dtype):
    return "bool_" if dtype == "bool" else dtype


class _Writer:
    def __init__(self, random):
        self.random = random
        self.is_tidy = random.random() < 0.45  # It has the sizes and alignments of fast products.
        choices = _TIDY_EXTENTS if self.is_tidy else _ODD_EXTENTS
        self.extents = [random.choice(choices) for _ in range(3)]
        while sorted(self.extents)[1] * max(self.extents) > 128 * 128:
            self.extents[self.extents.index(max(self.extents))] //= 2
        self.grid = random.randint(1, 2), random.randint(1, 2)
        self.scalars = random.randint(0, _TRIPS), random.randint(1, 3), float(random.randint(-2, 2))
        self.lines, self.depth, self.helpers = [], 1, []
        self.arguments, self.known, self.counters = [], [], []
        self.scope = tile_model.new_scope() | {"bx": 0, "by": 0, "count": 1, "factor": 1.0}
        self.scope["trips"] = 1
        self.shared_bytes = self.names = self.largest = 0

    def program(self):
        random = self.random
        self.line("bx, by = ptxjit.blockIdx.x, ptxjit.blockIdx.y")
        for _ in range(random.choice([1, 1, 2])):
            shape = self.shape(random.choice([1, 2, 2, 2]))
            if self.is_tidy and len(shape) == 2 and random.random() < 0.6:
                self.known.append(self.product_loop(shape, 2))
                self.write(self.known[-1] if random.random() < 0.5 else self.binary(shape, 1))
            else:
                self.write(self.tile(shape, random.randint(1, 4)))
        names = ", ".join(each.name for each in self.arguments)
        lines = [*self.helpers, f"def kernel({names}, trips, count, factor):", *self.lines]
        threads = random.choice([128, 256] * 5 + [32, 64, 96, 384])
        threads = max(threads, self.largest // 128)  # Or compiling takes most of the time.
        source = "\n".join(lines) + "\n"
        return Program(source, self.grid, threads, self.arguments, self.scalars, self.largest)

    # Text

    def line(self, text):
        self.lines.append("    " * self.depth + text)

    def fresh(self, stem):
        self.names += 1
        return f"{stem}{self.names}"

    @contextmanager
    def under(self, heading):
        self.line(heading)
        known, counters = list(self.known), list(self.counters)
        self.depth += 1
        yield
        self.depth -= 1
        self.known[:], self.counters[:] = known, counters

    def let(self, expression, bound):
        """NumPy says what shape and dtype the new variable has."""
        name = self.fresh("t")
        with np.errstate(all="ignore"):
            self.scope[name] = value = eval(tile_model.compiled(expression, "eval"), self.scope)
        self.line(f"{name} = {expression}")
        self.largest = max(self.largest, value.size)
        if value.dtype.name in ("uint8", "bool"):  # A difference may have wrapped.
            bound = EXACT_TO[value.dtype.name] if "-" in expression else bound
        return Tile(name, value.shape, value.dtype.name, min(bound, EXACT_TO[value.dtype.name]))

    # Arrays

    def shape(self, ndim):
        if ndim == 1 and self.random.random() < 0.2:
            return (self.random.choice([257, 512, 1000, 2048, 4097]),)
        return tuple(self.random.sample(self.extents, ndim))

    def array(self, dtype, needed):
        """An array that ends before, at or after the extents that are `needed`."""
        random = self.random
        changes = [0, 0, 0, -1, -8, 5] if self.is_tidy else [0, 0, -1, -3, -17, 2, 9]
        shape = tuple(max(extent + random.choice(changes), 1) for extent in needed)
        is_tidy = random.random() < (0.95 if self.is_tidy else 0.3)
        argument, text = random_argument(random, self.fresh("a"), dtype, shape, is_tidy)
        self.arguments.append(argument)
        self.scope[argument.name] = argument.of(np.zeros(argument.size, tile_model.DTYPES[dtype]))
        return text

    def shift(self):
        usual = [0] * 12 + [16, -16, 1] if self.is_tidy else [0, 0, 0, 1, -1, -5, 4, 8]
        return self.random.choice(usual)

    def placed(self, shape, steps):
        """An origin that moves by whole tiles with `steps`, and the extents that it reaches."""
        origin, needed = [], []
        for extent, (step, count) in zip(shape, steps, strict=True):
            shift = self.shift()
            origin.append(f"{step} * {extent}" + (f" + {shift}" if shift else ""))
            needed.append(max(count * extent + shift, 1))
        return f"({', '.join(origin)},)", needed

    def block_steps(self, ndim):
        x, y = self.grid
        return [("bx", x), ("by", y)] if ndim == 2 else [(f"(bx * {y} + by)", x * y)]

    def write(self, value):
        random, text = self.random, value.name
        dtype, tolerance = random.choice([value.dtype, value.dtype, random.choice(_COMMON)]), 0
        steps = self.block_steps(len(value.shape))
        if random.random() < 0.15:
            dtype = random.choice(["float32", "int32", "int64", "float64", "float16", "bfloat16"])
            origin, needed = self.placed(value.shape, [random.choice([s, ("0", 1)]) for s in steps])
            value = self.within(value, EXACT_TO[dtype] // 5)
            self.line(f"tile.atomic_add({self.array(dtype, needed)}, {origin}, {value})")
            return
        if random.random() < 0.2:
            dtype, tolerance = "float32", 1e-5
            value = self.cast(self.within(value, _SMALL), "float32")
            text = random.choice(_ROUNDING).format(value, axis=random.randrange(len(value.shape)))
        elif not tile_model.is_float(tile_model.DTYPES[dtype]) or value.dtype.startswith("int"):
            text = self.cast(
                value, dtype
            ).name  # Or the conversion may be undefined, or round twice.
        origin, needed = self.placed(value.shape, steps)
        self.line(f"tile.store({self.array(dtype, needed)}, {origin}, {text})")
        self.arguments[-1] = self.arguments[-1]._replace(tolerance=tolerance)

    # Keeping exact

    def within(self, value, bound):
        if value.bound <= bound:
            return value
        return self.let(f"({value}.astype(int32) & 7) - 3", _SMALL)

    def cast(self, value, dtype):
        if value.dtype == dtype:
            return value
        if dtype == "uint8":
            return self.let(f"({value}.astype(int32) & 7).astype(uint8)", _SMALL)
        value = value if dtype == "bool" else self.within(value, EXACT_TO[dtype])
        return self.let(f"{value}.astype({_spelt(dtype)})", value.bound)

    def with_room(self, value, bound):
        """`value` in a dtype that does arithmetic exactly up to `bound`."""
        if EXACT_TO[value.dtype] >= bound and value.dtype not in ("bool", "uint8"):
            return value
        return self.cast(value, "float32" if "float" in value.dtype else "int32")

    def alike(self, values, bound):
        """Operands that NumPy combines in a dtype that is exact up to `bound`."""
        values = [self.with_room(each, bound) for each in values]
        if any(each.dtype.startswith(("bf", "float8")) for each in values):
            return [self.cast(each, values[0].dtype) for each in values]
        return values

    # Tiles of a given shape

    def tile(self, shape, depth):
        random = self.random
        ready = [each for each in self.known if each.shape == shape]
        if ready and random.random() < (0.6 if depth <= 0 else 0.15):
            return ready[-1] if random.random() < 0.5 else random.choice(ready)
        if depth <= 0:
            ways = [self.loaded] * 6 + [self.counted, self.constant]
        else:
            ways = [self.binary] * 4 + [self.unary, self.chosen, self.converted, self.reduced]
            ways += [self.looped, self.branched, self.through_memory, self.called]
            if len(shape) == 2:
                ways += [self.product, self.product, self.product_loop, self.turned, self.turned]
            else:
                ways += [self.reduced, self.reduced, self.picked, self.times_vector]
        self.known.append(random.choice(ways)(shape, depth - 1))
        return self.known[-1]

    def broadcasting(self, shape, depth):
        if len(shape) == 1 or self.random.random() < 0.5:
            return self.tile(shape, depth)
        axis = self.random.randrange(2)
        line = self.tile((shape[axis],), depth)
        return self.let(f"{line}{['[:, None]', '[None, :]'][axis]}", line.bound)

    def loaded(self, shape, depth, dtype=None, steps=None):
        random = self.random
        dtype = dtype or random.choice(_COMMON)
        choices = [("bx", self.grid[0]), ("by", self.grid[1]), ("0", 1), *self.counters * 2]
        origin, needed = self.placed(shape, steps or [random.choice(choices) for _ in shape])
        fill = random.choice([""] * 8 + [", fill=1", ", count"])
        return self.let(
            f"tile.load({self.array(dtype, needed)}, {origin}, {shape}{fill})", LARGEST_INPUT
        )

    def counted(self, shape, depth):
        if len(shape) == 1:
            return self.let(f"tile.arange({shape[0]}) + bx", shape[0] + 1)
        rows, columns = shape
        text = f"tile.arange({rows})[:, None] * 3 + tile.arange({columns})"
        return self.let(text, 3 * rows + columns)

    def constant(self, shape, depth):
        dtype, value = self.random.choice(_COMMON), self.random.choice(["1", "count", "by"])
        return self.let(f"tile.full({shape}, {value}, {_spelt(dtype)})", 3)

    def binary(self, shape, depth):
        operands = [self.tile(shape, depth), self.broadcasting(shape, depth)]
        a, b = (self.within(each, 2**11) for each in operands)
        text = self.random.choice(_BINARY)
        bound = a.bound * b.bound + a.bound if "*" in text else a.bound + b.bound
        a, b = self.random.sample(self.alike([a, b], bound), 2)
        return self.let(text.format(a, b), bound + max(a.bound, b.bound) * ("*" in text))

    def unary(self, shape, depth):
        value = self.within(self.tile(shape, depth), 2**11)
        text = self.random.choice(_UNARY)
        bound = value.bound**2 if "square" in text else 3 * value.bound + 3
        return self.let(text.format(self.with_room(value, bound)), bound)

    def chosen(self, shape, depth):
        test, a = self.tile(shape, depth), self.broadcasting(shape, depth - 1)
        b = self.cast(self.broadcasting(shape, 0), a.dtype)
        return self.let(f"np.where({test} > 0, {a}, {b})", max(a.bound, b.bound))

    def converted(self, shape, depth):
        return self.cast(self.tile(shape, depth), self.random.choice(_COMMON))

    def turned(self, shape, depth):
        value = self.tile(shape[::-1], depth)
        return self.let(f"{value}.T", value.bound)

    def wider(self, shape, depth):
        """A tile that has one more axis than `shape`, and which axis that is."""
        axis, other = self.random.randrange(2), self.random.choice(self.extents)
        other = other if other * shape[0] <= 128 * 128 else 2
        return self.tile((other, *shape) if axis == 0 else (*shape, other), depth), axis

    def reduced(self, shape, depth):
        random = self.random
        method = random.choice(["sum", "sum", "max", "max", "min", "argmax", "any"])
        is_to_line = len(shape) == 1 and random.random() < 0.75
        if is_to_line:
            value, axis = self.wider(shape, depth)
        else:
            value, axis = self.tile(shape, depth), random.choice([None, *range(len(shape))])
        count = math.prod(value.shape) if axis is None else value.shape[axis]
        value = self.within(value, 2**22 // count)
        bound = value.bound * count if method == "sum" else max(value.bound, count)
        value = self.with_room(value, 2 * bound)
        if is_to_line:
            return self.let(f"{value}.{method}(axis={axis})", bound)
        if method in ("argmax", "any") or value.dtype.startswith(("bf", "float8", "float16")):
            value = self.cast(value, "float32")
        keep = axis is not None or random.random() < 0.3
        return self.let(f"{value} - {value}.{method}({axis}, keepdims={keep})", 2 * bound)

    def picked(self, shape, depth):
        value, axis = self.wider(shape, depth)
        index = self.random.choice(["0", "-1", f"count % {value.shape[axis]}"])
        return self.let(f"{value}[{':, ' * axis}{index}]", value.bound)

    def factor(self, shape, depth, dtype, steps=None):
        """An operand of `@`: straight from memory, perhaps turned, or computed."""
        way = self.random.random()
        if way < 0.3 and depth >= 0:
            return self.cast(self.within(self.tile(shape, depth), _SMALL), dtype)
        if way < 0.5 and len(shape) == 2:
            value = self.loaded(shape[::-1], 0, dtype, steps and steps[::-1])
            return self.let(f"{value}.T", value.bound)
        return self.loaded(shape, 0, dtype, steps)

    def multiplied(self, shape, depth, dtype, counter=None):
        """The text of a product, and its bound."""
        inner = min(self.random.choice(self.extents), 128 * 128 // max(shape)) or 1
        (rows, columns), (x, y) = shape, self.block_steps(2)
        a = self.factor((rows, inner), depth, dtype, counter and [x, counter])
        b = self.factor((inner, columns), depth - 1, dtype, counter and [counter, y])
        is_rounded = dtype == "float32" and self.random.random() < 0.5
        text = f"tile.dot({a}, {b}, tf32=True)" if is_rounded else f"{a} @ {b}"
        return text, a.bound * b.bound * inner

    def product(self, shape, depth):
        return self.let(*self.multiplied(shape, depth, self.random.choice(_FACTORS)))

    def times_vector(self, shape, depth):
        matrix, axis = self.wider(shape, depth)
        dtype = self.random.choice(_FACTORS)
        matrix = self.cast(self.within(matrix, _SMALL), dtype)
        vector = self.factor((matrix.shape[axis],), 0, dtype)
        text = f"{vector} @ {matrix}" if axis == 0 else f"{matrix} @ {vector}"
        return self.let(text, matrix.bound * vector.bound * vector.shape[0])

    @contextmanager
    def loop(self):
        name = self.fresh("k")
        stop = self.random.choice(["trips", "trips", "bx + count", "2", "5"])
        self.scope[name] = 0
        with self.under(f"for {name} in range({stop}):"):
            self.counters.append((name, {"trips": self.scalars[0], "2": 2}.get(stop, 4)))
            yield self.counters[-1]

    def product_loop(self, shape, depth):
        random, dtype = self.random, self.random.choice(_FACTORS)
        summed = dtype if dtype == "float64" else "float32" if "float" in dtype else "int32"
        total = self.let(f"tile.zeros({shape}, {summed})", 0)
        with self.loop() as counter:
            text, bound = self.multiplied(shape, depth, dtype, counter)
            if random.random() < 0.25:  # As attention rescales its total.
                signs = self.cast(self.cast(self.tile(shape[:1], 0), "bool"), summed)
                self.line(f"{total} *= 2 * {signs}[:, None] - 1")
            self.line(random.choice(["{0} += {1}", "{0} = {1} + {0}"]).format(total, text))
        return total._replace(bound=bound * _TRIPS)

    def looped(self, shape, depth):
        first = self.within(self.tile(shape, depth - 1), 2**11)
        dtype = self.random.choice(["float32", "int32", "float64"])
        state = self.let(f"{first}.astype({dtype})", first.bound)
        with self.loop():
            step = self.cast(self.within(self.broadcasting(shape, depth), 2**11), dtype)
            updates = ["{0} += {1}", "{0} = np.maximum({0}, {1})", "{0} = {1} - {0}"]
            if len(shape) == 2 and shape[0] == shape[1]:
                updates += ["{0} = {0}.T + {1}"] * 3
            self.line(self.random.choice(updates).format(state, step))
            if self.random.random() < 0.2:
                with self.under(f"if {state}.max() > {self.random.choice([3, 6, 50])}:"):
                    self.line("break")
        return state._replace(bound=first.bound + step.bound * _TRIPS)

    def branched(self, shape, depth):
        name, dtype, bound = self.fresh("t"), self.random.choice(_COMMON), 0
        tests = ["bx == by", "count > 1", "factor < 0", *(f"{k} % 2" for k, _ in self.counters)]
        for heading in f"if {self.random.choice(tests)}:", "else:":
            with self.under(heading):
                value = self.cast(self.tile(shape, depth), dtype)
                self.line(f"{name} = {value}")
            bound, depth = max(bound, value.bound), depth - 1
        self.scope[name] = self.scope[value.name]
        return Tile(name, shape, dtype, bound)

    def through_memory(self, shape, depth):
        """By way of a shared array, which each thread may change a part of."""
        value = self.tile(shape, depth)
        nbytes = math.prod(shape) * tile_model.DTYPES[value.dtype].itemsize
        if self.shared_bytes + nbytes > 16384:
            return value
        self.shared_bytes += nbytes
        name, zeros = self.fresh("s"), (0,) * len(shape)
        self.scope[name] = np.zeros(shape, tile_model.DTYPES[value.dtype])
        self.line(f"{name} = ptxjit.shared.array({shape}, {_spelt(value.dtype)})")
        self.line(f"tile.store({name}, {zeros}, {value})")
        if self.random.random() < 0.5:
            self.line("ptxjit.syncthreads()")
            with self.under(f"for i in range(ptxjit.threadIdx.x, {shape[0]}, ptxjit.blockDim.x):"):
                self.line(f"{name}[i{', 0' * (len(shape) - 1)}] = i % 2")
            self.line("ptxjit.syncthreads()")
        origin = tuple(self.shift() for _ in shape)
        view = self.random.choice(["", "", "[::-1]"])
        return self.let(f"tile.load({name}{view}, {origin}, {shape})", max(value.bound, 1))

    def called(self, shape, depth):
        a = self.cast(self.within(self.tile(shape, depth), 2**11), "float32")
        b = self.cast(self.within(self.broadcasting(shape, 0), 2**11), "float32")
        name = self.fresh("f")
        helper = f"def {name}(pair, which):\n    return (pair[0] + pair[1], -pair[0])[which % 2]\n"
        exec(helper, self.scope)
        self.helpers.append(helper)
        return self.let(f"{name}(({a}, {b}), count)", a.bound + b.bound)


_BINARY = [
    "{0} + {1}", "{0} - {1}", "{0} * {1}", "{0} * {1} + {0}", "np.maximum({0}, {1})",
    "np.minimum({0}, {1})", "{0} < {1}", "{0} == {1}", "np.logical_xor({0}, {1})",
]  # fmt: skip
_UNARY = [
    "-{0}", "abs({0})", "np.square({0})", "np.sign({0})", "{0} * 2 + 1", "{0} * count", "3 - {0}",
    "{0} * factor", "{0} + bx", "np.clip({0}, -1, 2)", "{0} % 3", "{0} // 2", "{0} != 1",
]  # fmt: skip
_ROUNDING = [
    "np.exp({0})", "{0} / 3", "np.sqrt({0})", "np.tanh({0})", "{0} / {0}",
    "{0} - {0}.mean({axis}, keepdims=True)", "{0} + {0}.std()",
    "np.exp({0}) / np.exp({0}).sum({axis}, keepdims=True)",
    "{0} + np.sqrt({0}).max({axis}, keepdims=True)",
    "{0} + np.where({0} > 2, {0}, -np.inf).max({axis}, keepdims=True)",
]  # fmt: skip
