"""Random kernels with their launches. No two threads write one element, so order never matters."""

import math
import random
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np

from fuzz.expressions import INTEGERS, Expressions, Text, cast, converted, fill
from fuzz.rules import FLOATS, SMALL

_ELEMENTS = [*INTEGERS, "int32", "int64", "float32", "float32", "float64"]
_VARIABLES = [*INTEGERS, *FLOATS, *[SMALL] * 5, "bool"]
_SLOTS = 4  # How many elements of `table` each thread has.


class Program(NamedTuple):
    source: Text
    grid: tuple[int, int]
    block: tuple[int, int]
    arguments: dict[str, object]  # One array may be there under two names.


class Body(Expressions):
    """The statements of one function."""

    def __init__(self, random, functions):
        super().__init__(random)
        self.functions = list(functions)
        self.lines = []
        self.assignable = []
        self.level = 1
        self.in_loop = False
        self.names = 0

    def line(self, template, *parts, **options):
        if reference := options.pop("reference", None):
            options["reference"] = "    " * self.level + reference
        self.lines.append(fill("    " * self.level + template, *parts, **options))

    def fresh(self, prefix):
        self.names += 1
        return f"{prefix}{self.names}"

    @contextmanager
    def indented(self, is_loop=False):
        outer = dict(self.variables), dict(self.arrays), list(self.indices), self.in_loop
        self.level += 1
        self.in_loop |= is_loop
        yield
        self.level -= 1
        self.variables, self.arrays, self.indices, self.in_loop = outer

    def declare(self, count):
        for _ in range(count):
            name, type = self.fresh("v"), self.pick(*_VARIABLES)
            self.line("{} = {}", name, self.of_type(type, 1))
            self.variables[name] = type
            self.assignable.append(name)

    def statements(self, most):
        for _ in range(self.random.randint(1, most)):
            simple = [self.assign] * 3 + [self.update] * 3 + [self.swap, self.view, self.store]
            simple += [self.pick(self.scratch, self.closure)]
            nested = [self.branch] * 2 + [self.count] * 2 + [self.walk, self.repeat, self.guard]
            self.pick(*simple, *nested * (self.level <= 3))()
            self.observe()

    def observe(self):
        """Keep a value from being overwritten unseen."""

    def assign(self, value=None):
        name = self.pick(*self.assignable)
        type = self.variables[name]
        self.line("{} = {}", name, cast(type, value) if value else self.of_type(type, 2))

    def update(self, value=None):
        name = self.pick(*self.assignable)
        type = self.variables[name]
        value = value or (self.real(1) if type in FLOATS else self.integer(1))
        result = self.binary(symbol := self.pick("+", "-"), fill(name, type=type), value)
        if result.type == type or (result.type, type) == ("int64", SMALL):
            self.line("{} {}= {}", name, symbol, value, result, reference="{0} = {3}")
        else:
            self.line("{} = {}", name, cast(type, result))

    def swap(self):
        first, second = self.random.sample(self.assignable, 2)
        crossed = (
            cast(self.variables[target], fill(source))
            for target, source in ((first, second), (second, first))
        )
        self.line("{}, {} = {}, {}", first, second, *crossed)

    def view(self):
        array, name = self.pick(*self.arrays), self.fresh("view")
        start, step = self.position(array), self.pick(1, 2, 3, -1, -2, f"{self.index(1)} % 3 + 1")
        self.line(
            self.pick(
                "{} = {}[{}:]", "{} = {}[{}::{}]", "{0} = {1}[::{3}]", "{} = {}[:{} + 1 or 99]"
            )
            if self.chance(0.8)
            else "{0} = {1}[1:-1] if len({1}) > 2 else {1}[::-1]",
            *(name, array, start, step),
        )
        self.arrays[name] = self.arrays[array]

    def scratch(self):
        name, type, size = self.fresh("scratch"), self.pick(*_ELEMENTS), self.pick(1, 3, 4)
        allocation = f"cuda.local.array({size}, {type})"
        self.line(f"{name} = {allocation}", reference=f"{name} = np.empty({size}, '{type}')")
        self.line("{}[:] = {}", name, converted(type, self.number(1)))
        self.arrays[name] = type
        self.line("{}[{}] = {}", name, self.position(name), converted(type, self.number(1)))

    def closure(self):
        """A nested function that changes a variable, and may call itself."""
        name, target = self.fresh("nested"), self.pick(*self.assignable)
        self.line(f"def {name}(level):")
        with self.indented():
            self.line(f"nonlocal {target}")
            self.indices.append("level")
            type = self.variables[target]
            if self.chance(0.4):
                self.line("if level > 0:")
                self.line(f"    {name}(level - 1)")
            self.line("{} = {}", target, cast(type, self.number(2)))
        self.line(f"{name}({self.index(1)} % 3)")

    def store(self):
        self.assign()

    def leave(self):
        raise NotImplementedError

    def branch(self):
        self.line("if {}:", self.condition(1))
        with self.indented():
            self.statements(2)
            if self.in_loop and self.chance(0.5):
                self.line(self.pick("break", "continue"))
            elif self.chance(0.15):
                self.leave()
        if self.chance(0.4):
            self.line("else:")
            with self.indented():
                self.statements(2)

    def guard(self):
        array, name = self.pick(*self.arrays), self.fresh("at")
        self.line(f"{name} = {self.index()}")
        self.line(f"if {self.pick('0', f'-len({array})')} <= {name} < len({array}):")
        with self.indented():
            self.update(self.load(array, name))

    def count(self):
        name, array = self.fresh("k"), self.pick(*self.arrays)
        low, high = f"{self.index(1)} % 5", f"min({self.index()}, 7)"
        bounds = self.pick(
            *(high, f"{low}, {high}", f"{low}, {high}, {self.index(1)} % 3 + 1", "-1, 2", "3"),
            *(f"{high}, -2, -2", f"{low}, 2, {self.index(1)} % 5 - 2 or 1", f"len({array})"),
        )
        self.line(f"for {name} in range({bounds}):")
        with self._loop(name):
            if bounds == f"len({array})":
                self.update(self.load(array, name))

    def walk(self):
        name, item, array = self.fresh("k"), self.fresh("item"), self.pick(*self.arrays)
        pairs = self.pick(
            *(f"enumerate({array}[:4])", f"zip(range(3, 0, -1), {array})"),
            *(f"enumerate(reversed({array}[-3:]), -1)", f"((0, {array}[0]), (5, {array}[-1]))"),
        )
        self.line(f"for {name}, {item} in {pairs}:")
        with self._loop(name):
            self.update(fill(item, type=self.arrays[array], reference=f"{item}.item()"))

    def repeat(self):
        name = self.fresh("k")
        self.line(f"{name} = {self.index(1)} % 3")
        self.line(self.pick("while {} < 4:", "while {} < 5 and {}:"), name, self.condition(1))
        with self._loop(name):
            self.line(f"{name} += 1")

    @contextmanager
    def _loop(self, counter):
        with self.indented(is_loop=True):
            self.indices.append(counter)
            yield
            self.statements(2)
        if self.chance(0.15):
            self.line("else:")
            with self.indented():
                self.assign()


class DeviceFunction(Body):
    def write(self, name, element):
        parameters = self.random.choices(_VARIABLES, k=2)
        self.results = self.random.choices(_VARIABLES, k=2)
        self.variables = dict(zip(("p0", "p1"), parameters, strict=True))
        self.assignable, self.arrays, self.indices = ["p0", "p1"], {"vector": element}, ["where"]
        self.level = 2  # Leaves less room for nesting.
        self.statements(2)
        self.leave()
        self.lines.insert(0, fill(f"def {name}(vector, where, p0, p1):"))
        return name, parameters, element, self.results

    def leave(self):
        self.line("return {}, {}", *(self.of_type(type, 1) for type in self.results))


class Kernel(Body):
    def write(self, types, is_flat):
        self.types = types
        self.is_traced = self.chance(0.6)
        self.arrays = {"a": types["a"], "b": types["b"]}
        self.variables = {"x": types["x"], "y": types["y"]}
        self.indices = ["t", "t", "n", "step"]
        self.lines.append(
            fill("def kernel(a, b, matrix, source, out, table, trace, n, step, x, y):")
        )
        if is_flat:
            spelt_out = "cuda.blockIdx.x * cuda.blockDim.x + cuda.threadIdx.x"
            self.line("t = {}", spelt_out if self.chance(0.25) else "cuda.grid(1)")
            self.line("threads = cuda.gridsize(1)")
        else:
            self.line("column, row = cuda.grid(2)")
            self.line("width, height = cuda.gridsize(2)")
            self.line("t, threads = row * width + column, width * height")
            self.indices += ["row", "column"]
        if self.chance(0.25):
            self.indices.append(self.pick("cuda.threadIdx.x", "cuda.blockIdx.x", "cuda.blockDim.x"))
        if self.chance(0.4):
            row, column = f"{self.index(1)} % len(matrix)", f"{self.index(1)} % matrix.shape[1]"
            line = self.pick(f"matrix[{row}]", f"matrix[:, {column}]", f"matrix.T[{column}]")
            self.line(f"line = {line}")
            self.arrays["line"] = types["matrix"]
        self.line("seen = 0")
        self.declare(3)
        if self.chance(0.7):
            self.statements(3)
        self._map()
        self._report()
        if self.chance(0.7):
            for slot, name in enumerate(self.assignable):
                value = converted(types["table"], fill(name))
                self.line("table[t, {}] = {}", slot, value)

    def _map(self):
        """The shapes that most real kernels have: a guarded element, or a grid-stride loop."""
        limit = self.pick("out.size", "len(source)", "out.shape[0]", "min(n, len(out))")
        form = self.pick("guard", "guard", "return", "stride")
        if form == "stride":
            self.line(f"for i in range(t, {limit}, threads):")
        else:
            self.line("i = t")
            if form == "return":
                self.line(f"if i >= {limit}:")
                self.line("    return")
            self.line(f"if i < {limit}:")
        with self.indented(is_loop=form == "stride"):
            self.indices += ["i", "i"]
            self.line("element = source[i]", reference="element = source[i].item()")
            self.variables["element"] = self.types["out"]
            if self.chance(0.5):
                self.statements(2)
            element = fill("element", type=self.types["out"])
            value = self.binary(self.pick("+", "-"), element, self.number(2))
            self.line("out[i] = {}", converted(self.types["out"], value))
            if self.chance(0.3):  # Sees the store, if the two are one array.
                self.update(fill("source[i]", type=element.type, reference="source[i].item()"))

    def store(self):
        type, slot = self.types["table"], f"{self.index(1)} % {self.pick(_SLOTS, -_SLOTS)}"
        target = self.pick("table[t, {}]", "table[t][{}]", "table[t, ::-1][{}]").format(slot)
        value = self.number(1)
        if self.chance(0.5):
            self.line("{} = {}", target, converted(type, value))
        else:
            total = converted(type, self.binary("+", fill(f"{target}.item()", type=type), value))
            self.line("{} += {}", target, value, total, reference="{0} = {2}")
        if self.chance(0.5):
            element = f"table[t, {self.index(1)} % {_SLOTS}]"
            self.update(fill(element, type=type, reference=f"{element}.item()"))

    def observe(self):
        if self.is_traced:
            name = self.pick(*self.assignable)
            values = cast("int64", fill(name)), self.index(3)
            reference = "seen = cast('int64', seen * 31 + {} + {})"
            self.line("seen = seen * 31 + {} + {}", *values, reference=reference)

    def _report(self):
        if self.is_traced:
            self.line("trace[t] = seen")

    def leave(self):
        self._report()
        self.line("return")


def _values(random, type, *shape):
    if type in FLOATS:
        edges = [0.0, -0.0, math.inf, -math.inf, math.nan, 1e-40, 3e38, 2.0**31, -(2.0**63)]
        usual = [random.uniform(-100, 100) for _ in range(40)]
    else:
        info = np.iinfo(type)
        edges = [info.min, info.max, info.max // 2 + 1, random.randint(info.min, info.max)]
        usual = range(max(info.min, -4), 9)
    return np.array(random.choices([*edges, *usual], k=math.prod(shape)), type).reshape(shape)


def generate(seed):
    draw = random.Random(seed)
    types = {name: draw.choice(_ELEMENTS) for name in ("a", "b", "matrix", "out", "table", "x")}
    types["y"] = "float"
    bodies, functions = [], []
    for number in range(draw.choice((0, 1, 1, 2))):
        bodies.append(DeviceFunction(draw, functions))
        functions.append(bodies[-1].write(f"device{number}", types[draw.choice("ab")]))
    is_flat = draw.random() < 0.7
    bodies.append(Kernel(draw, functions))
    bodies[-1].write(types, is_flat)
    lines = [line for body in bodies for line in body.lines]
    source = Text(*("\n".join(side) + "\n" for side in list(zip(*lines, strict=True))[:2]))

    if is_flat:
        grid, block = (draw.choice((1, 2, 3, 5, 8, 9)), 1), (draw.choice((1, 3, 4, 8, 8, 32)), 1)
    else:
        grid, block = (
            (draw.randint(1, 4), draw.randint(1, 4)),
            draw.choice(((2, 2), (4, 1), (1, 3))),
        )
    threads = math.prod(grid + block)
    length = max(draw.choice((threads, threads, threads - 1, threads // 2, 2 * threads + 1)), 1)
    out = _values(draw, types["out"], length)
    matrix = _values(draw, types["matrix"], draw.randint(1, 4), draw.randint(1, 5))
    arguments = {
        "a": _values(draw, types["a"], draw.randint(1, 8)),
        "b": _values(draw, types["b"], draw.choice((1, 4, 7))),
        "matrix": draw.choice((matrix, matrix.T)),
        "source": out if draw.random() < 0.3 else _values(draw, types["out"], length),
        "out": out,
        "table": _values(draw, types["table"], threads, _SLOTS),
        "trace": np.zeros(threads, np.int64),
        "n": draw.choice((0, 1, 5, length, length, -3, 1000)),
        "step": draw.choice((1, 1, 2, 4, -1, 0)),
        "x": _values(draw, types["x"])[()],
        "y": draw.choice((0.1, -2.5, 0.0, 1e10)),
    }
    return Program(source, grid, block, arguments)
