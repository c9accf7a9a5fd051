"""Kernels that send their results through atomics.

Each table takes one operation, on whole numbers, so the order of the threads changes nothing.
"""

import contextlib
from typing import NamedTuple
from unittest import mock

import numpy as np
from optimiser.generator.program import Array, Launch, Program

from ptxjit.passes.threads.combining import demand, tile_plan

_INTEGERS = np.int32, np.int32, np.int64, np.uint32, np.uint8
_NUMBERS = *_INTEGERS, np.float32, np.float32, np.float32, np.float64
_TYPES = {
    **dict.fromkeys(["add", "sub", "max", "min", "nanmax", "nanmin"], _NUMBERS),
    **dict.fromkeys(["or_", "and_", "xor"], _INTEGERS),
    "inc": (np.uint32,),
}
_EXTREMES = "max", "min", "nanmax", "nanmin"
_KEYS = 7  # Every table but one of a single cell has at least this many.


class Table(NamedTuple):
    name: str
    operation: str
    dtype: type
    shape: tuple


@contextlib.contextmanager
def _few_small_blocks():
    """So that a few thousand threads make many tiles."""
    with (
        mock.patch.multiple(tile_plan, THREADS=64, CLAIM_THREADS=64),
        mock.patch.object(demand, "MAX_RESIDENT_BLOCKS", 1),
    ):
        yield


class Atomics(Program):
    rewrites = ("combine atomics",)

    def generate(self):
        first = self.table("first")
        self.tables_alike = self.chance(0.2)  # Then one array may be passed as both.
        second = first._replace(name="second") if self.tables_alike else self.table("second")
        self.tables = first, second
        self.dtype = self.pick(np.int32, np.float32, np.float32, np.float64, np.uint8)
        self.walk = self.pick("once", "once", "once", "for", "while", "plane")
        self.counters, self.claims = [], False
        self.enter("def kernel(a, real, keys, first, second, count, kept, own, done, r):")
        self.write("n = a.size")
        # Every thread must reach a barrier or the last count, so none returns before those.
        ending = self.pick(*[None] * 6, self.one_each, self.last_thread, self.through_shared)
        self.may_return = ending is None
        self.write(f"total = 0\ni = {self.grid_index('x')}")
        if ending == self.through_shared:
            self.clear_shared()
        self.elements(ending)
        if ending:
            ending()

    def table(self, name):
        operation = self.pick(*["add"] * 8, "max", *_TYPES)
        shape = self.pick((1,), (1,), (_KEYS,), (128,), (1000,), (70_000,), (_KEYS, 3))
        return Table(name, operation, self.pick(*_TYPES[operation]), shape)

    def elements(self, ending):
        if self.walk == "plane":
            self.write(f"i += ({self.grid_index('y')}) * gridsize(2)[0]")
        headers = {"for": "for i in range(i, n, gridsize(1)):", "while": "while i < n:"}
        returns_early = self.may_return and self.walk not in headers and self.chance(0.5)
        if returns_early:
            self.write("if i >= n: return")
            self.body(ending)
            return
        with self.suite(headers.get(self.walk, "if i < n:")):
            self.body(ending)
            if self.walk == "while":
                self.write("i += gridsize(1)")

    def body(self, ending):
        self.statements(2)
        if ending == self.through_shared:
            self.write(f"atomic.add(bins, {self.pick('keys[i]', 'i % 5', '0')}, int(a[i]))")
        elif ending:
            self.write(f"total += {self.value()}")

    def value(self):
        """From 0 to 225, so that a float32 holds the sum of a whole launch exactly."""
        forms = ["a[i]", "a[i]", "1", "1", "a[i] * a[n - 1 - i]", "a[i] * a[i]", "i % 9", "r"]
        return self.pick(*forms, "a[keys[i] % n]", *(f"a[(i + {k}) % n]" for k in self.counters))

    def test(self):
        tests = ["a[i] > 7", "a[i] > 14", "real[i] > 0.5", "i % 3 == 0", "r > 1", "keys[i] != r"]
        return self.pick(*tests, "threadIdx.x == 0", "i > n - 40", "a[i] > 99")

    def index(self, table):
        if table.shape == (1,):
            return self.pick("0", "0", "-1")
        size = f"{table.name}.shape[0]"
        forms = ["keys[i]"] * 4 + ["keys[i] - 3", "r", "2", f"i % {size}", f"blockIdx.x % {size}"]
        forms += [f"(i * 37 + keys[i]) % {size}", f"min(int(a[i] * 9), {size} - 1)"]
        row = self.pick(*forms, f"i // 64 % {size}")
        column = self.pick("0", "i % 3", *(f"{k} % 3" for k in self.counters * 4))
        return row if len(table.shape) == 1 else f"({row}, {column})"

    def statements(self, budget):
        for _ in range(self.pick(1, 1, 1, 2, 3)):
            kinds = [self.update] * 6 + [self.own_cell]
            if not self.claims and not self.counters:
                kinds += [self.claim] * 2
            if budget:
                kinds += [self.branch, self.branch, self.loop]
            self.pick(*kinds)(budget - 1)

    def update(self, budget):
        table = self.pick(self.tables[0], *self.tables)
        value = self.value()
        if table.operation == "inc":
            value = "1000"
        elif np.issubdtype(table.dtype, np.integer):
            value = f"int({value})"
        elif table.operation in _EXTREMES and self.chance(0.6):
            value = "real[i] + 17.0"  # With NaN at times. Adding leaves no zero, whose sign ties.
        self.write(f"atomic.{table.operation}({table.name}, {self.index(table)}, {value})")

    def claim(self, budget):
        self.claims = True
        wanted = self.pick("1", "1", "1", "2", "keys[i] % 3")
        self.write(f"slot = atomic.add(count, 0, {wanted})")
        if wanted == "1":
            self.write(self.pick("kept[slot, 0] = i", "kept[slot, 0], kept[slot, 1] = i, a[i]"))
        else:
            self.write(f"for part in range({wanted}): kept[slot + part, 0] = 2 * i + part")

    def own_cell(self, budget):
        """A thread sees its own atomic, so that cannot be put off."""
        seen = self.pick("own[i] += atomic.add(own, i, 3)", "atomic.add(own, i, 3); own[i] *= 2")
        self.write(seen)

    def branch(self, budget):
        with self.suite(f"if {self.test()}:"):
            self.statements(budget)
            ways_out = ["break", "continue"] if self.counters else []
            if self.may_return:
                ways_out.append("return")
            if ways_out and self.chance(0.3):
                self.write(self.pick(*ways_out))
        if self.chance(0.3):
            with self.suite("else:"):
                self.statements(budget)

    def loop(self, budget):
        counter = self.fresh("k")
        with self.suite(f"for {counter} in range({self.pick('3', 'r', 'keys[i] % 4')}):"):
            self.counters.append(counter)
            self.statements(budget)
            self.counters.pop()

    def one_each(self):
        self.write("atomic.add(done, 1, int(total))")

    def last_thread(self):
        """The last thread to count itself must see every other's atomic."""
        self.write("""
            atomic.add(done, 1, int(total))
            threadfence()
            if atomic.add(done, 0, 1) == gridsize(2)[0] * gridsize(2)[1] - 1:
                threadfence()
                done[2] = atomic.load(done, 1)
        """)

    def clear_shared(self):
        self.write("""
            bins = shared.array(8, np.int32)
            t = threadIdx.y * blockDim.x + threadIdx.x
            if t < 8: bins[t] = 0
            syncthreads()
        """)

    def through_shared(self):
        self.write("syncthreads()\nif t < 8: atomic.add(done, t, bins[t])")

    def launches(self):
        block = self.pick(32, 64, 128, 256, 48) if self.walk != "plane" else self.pick(8, 16, 32)
        for _ in range(3):
            n = self.pick(2048, 1024, 1500, 777, 2999, 5)
            shape = {
                "once": (self.blocks(n, block), block),
                "plane": ((3, self.blocks(n, 3 * block * 4)), (block, 4)),
            }.get(self.walk, (self.pick(1, 2, 5, 16), block))
            tables = [Array(each.shape, each.dtype, view=self.view()) for each in self.tables]
            if self.tables_alike and self.chance(0.5):
                tables[1] = tables[0]
            args = [
                Array((n,), self.dtype, view=self.view()),
                self.data(n, dtype=np.float32),
                Array((n,), np.int32, view=self.view(), below=self.pick(_KEYS, _KEYS, 1)),
                *tables,
                Array((1,), np.int32, below=4),
                Array((2 * n + 4, 2), np.int32, "zeros", any_order=True),
                Array((n,), np.int32),
                Array((8,), np.int64, "zeros"),
                self.pick(0, 1, 2, 3),
            ]
            with _few_small_blocks() if self.seed % 4 else contextlib.nullcontext():
                yield Launch(*shape, args)


class Marginals(Program):
    """Updates by row, column, stretch or value, from a grid of two or three axes."""

    rewrites = ("combine atomics",)

    def generate(self):
        self.axes = self.pick(2, 2, 2, 3)
        self.indices = list("pyx"[-self.axes :])
        self.order = self.random.sample(self.indices, self.axes)  # As the grid has them.
        self.operation = self.pick("add", "add", "add", "max", "nanmin", "xor")
        self.dtype = self.pick(*_TYPES[self.operation])
        self.enter("def kernel(a, b, table, cell, r):")
        self.write(f"{', '.join(self.order)} = grid({self.axes})")
        bounds = {name: f"a.shape[{at}]" for at, name in enumerate(self.indices)}
        if self.chance(0.2):
            for name in self.random.sample(self.order, self.axes):
                stride = f"gridsize({self.axes})[{self.order.index(name)}]"
                self.enter(f"for {name}_ in range({name}, {bounds[name]}, {stride}):")
            self.indices = [f"{name}_" for name in self.indices]
        else:
            self.guard(" and ".join(f"{name} < {bound}" for name, bound in bounds.items()))
        for _ in range(self.pick(1, 1, 2, 3)):
            self.statement()

    def statement(self):
        *_, y, x = self.indices
        here = ", ".join(self.indices)
        value = f"int(a[{here}])"
        keys = [y, y, x, x, value, f"{x} // 16", f"{y} >> 3", f"({y} * a.shape[-1] + {x}) // 50"]
        key = self.pick(*keys, f"{y} + r", f"-1 - {y}", f"{value} * 9 + {x} % 2", "blockIdx.y")
        update = f"atomic.{self.operation}(table, {key}, {self.pick(value, value, '1', x)})"
        condition = self.pick(f"{value} > 4", f"{x} > {y}", f"{y} % 3 == r", f"{x} != 5")
        others = f"atomic.add(cell, r, {value})", f"b[{here}] = {value} + {x} - {y}"
        self.write(self.pick("", "", f"if {condition}: ") + self.pick(*[update] * 5, *others))

    def launches(self):
        block = self.pick((16, 16), (32, 4), (8, 5), (64, 1)) + (2,) * (self.axes - 2)
        for _ in range(5):  # The later ones get variants for any size.
            shape = (3,) * (self.axes - 2) + (self.pick(9, 32, 75), self.pick(3, 37, 64, 100))
            extents = dict(zip("pyx"[-self.axes :], shape, strict=True))
            grid = tuple(map(self.blocks, (extents[name] for name in self.order), block))
            args = [
                Array(shape, (np.float32, np.uint8, np.int64)[self.seed % 3], view=self.view()),
                Array(shape, np.int32),
                Array((self.pick(500, 500, 5000, 70_000),), self.dtype, view=self.view()),
                Array((3,), np.float64),
                self.pick(0, 1, 2),
            ]
            with _few_small_blocks() if self.seed % 4 else contextlib.nullcontext():
                yield Launch(grid, block, args)


class RowTotals(Program):
    """A block walks each row of narrow numbers and adds to totals, as a backward kernel does."""

    rewrites = "combine atomics", "merge threads across barriers"
    tested_seeds = 4, 5, 7

    def generate(self):
        self.block = self.pick(64, 128, 128, 256, (32, 4))
        self.enter("def kernel(x, totals, cell, out):")
        self.write("t = threadIdx.y * blockDim.x + threadIdx.x\nsize = blockDim.x * blockDim.y")
        self.write("row, width, scale = blockIdx.x, x.shape[1], float32(1)")
        loop = "for j in range(t, width, size):"
        if self.chance(0.7):
            self.write(f"{loop} scale += x[row, j]")
            self.write(f"""
                for gap in (16, 8, 4, 2, 1): scale += shfl_xor_sync(0xFFFFFFFF, scale, gap)
                sums = shared.array(2, float32)
                if t < 2: sums[t] = 0
                syncthreads()
                if t % 32 == 0: atomic.add(sums, {self.pick("t // 32", "int(scale)")} % 2, scale)
                syncthreads()
                scale = (sums[0] + 2 * sums[1]) % 5
            """)
        with self.suite(loop):
            for _ in range(self.pick(1, 1, 2)):
                key = self.pick(
                    *["j"] * 5, "j + 1", "j + 2", "j ^ 1", "j // 2", "(j + row) % width"
                )
                condition = self.pick(*[""] * 6, "if j % 3: ", "if x[row, j] > 4: ")
                self.write(f"{condition}atomic.add(totals, {key}, x[row, j] * scale)")
            if self.chance(0.7):
                self.write("out[row, j] = x[row, j] + scale")
        if self.chance(0.3):
            self.write(f"if {self.pick('t == 0', 't % 2', 'True')}: atomic.max(cell, 0, scale)")

    def launches(self):
        dtype, sums = self.pick(np.float16, np.uint8), self.pick(np.float32, np.float32, np.int32)
        for _ in range(2):
            rows, width = self.pick(301, 520), self.pick(256, 512, 768, 600, 333)
            x, out = Array((rows, width), dtype, view=self.view()), Array((rows, width), np.float16)
            args = [x, Array((width + 2,), sums), Array((1,), np.float32), out]
            yield Launch(rows, self.block, args)
