"""Kernels in which one thread walks a row or a column, in up to three passes."""

import ml_dtypes
import numpy as np
from optimiser.generator.program import Array, Launch, Program


class Rows(Program):
    tested_seeds = range(3)
    rewrites = ("share out rows",)

    def generate(self):
        self.by_columns = self.chance(0.3)
        self.dtype = self.pick(*[np.float32] * 4, np.float64, np.int32, ml_dtypes.bfloat16)
        self.is_awkward = self.chance(0.4)  # Whether it may have what stands in a rewrite's way.
        self.reads_neighbours = False
        self.known = []  # The results of earlier passes.
        self.enter("def kernel(a, w, picks, out, result, r):")
        self.write(f"{'n, m' if self.by_columns else 'm, n'} = a.shape")
        self.write(f"i = {self.grid_index('x')}")
        if self.chance(0.15):
            self.enter("for i in range(i, m, gridsize(1)):")
        else:
            self.guard("i < m")
        self.has_view = self.chance(0.25)
        if self.has_view:
            self.write(f"line = {self.at('a', ':')}")
        passes = [self.total] * 3 + [self.extreme, self.extreme, self.position, self.running]
        passes += [self.store, self.in_memory, self.recurrence]
        for _ in range(self.pick(1, 1, 2, 2, 3)):
            self.pick(*passes)()
        if self.known and self.chance(0.5):
            self.store()
        if self.known:
            self.write(f"result[i] = {' + '.join(self.known)}")

    def at(self, array, j, i="i"):
        return f"{array}[{j}, {i}]" if self.by_columns else f"{array}[{i}, {j}]"

    def element(self, j="j"):
        read = f"line[{j}]" if self.has_view else self.at("a", j)
        if self.is_awkward and j == "j" and self.chance(0.3):
            other_row = self.at("a", "j", "i - 1")
            others = [self.at("a", at) for at in ("picks[j] % n", "j - 1", "n - 1 - j", "j // 2")]
            read = self.pick(*others, other_row, self.at("out", "j"))
            self.reads_neighbours |= read == other_row
        return f"np.float32({read})" if self.dtype is ml_dtypes.bfloat16 else read

    def term(self):
        x = self.element()
        forms = [x, x, f"{x} * w[j]", f"{x} * w[j]", f"{x} ** 2", f"abs({x} - w[j])", f"{x} * j"]
        for earlier in self.known:
            forms += [f"({x} - {earlier}) ** 2", f"{x} * {earlier}"]
            if self.dtype is not np.int32:
                forms += [f"math.exp({x} - {earlier})", f"{x} / {earlier}"]
        return self.pick(*forms)

    def loop(self, *statements):
        bounds = ["n"] * 6 + ["1, n", "i % n + 1"]
        if self.is_awkward:
            bounds += ["n - 1, -1, -1", "0, n, 2", "min(i + 1, n)", "min(picks[i % n], n)", "r, n"]
        if self.chance(0.15):
            self.write("j = 0")
            with self.suite("while j < n:"):
                self.write("\n".join([*statements, "j += 1"]))
            return
        with self.suite(f"for j in range({self.pick(*bounds)}):"):
            if self.is_awkward and self.chance(0.5):
                test = self.pick(f"{self.element()} > 2", "j == 70 + r", "w[j] < 0", "j > i")
                self.write(f"if {test}: {self.pick('break', 'continue', 'continue', 'return')}")
            self.write("\n".join(statements))

    def start(self, *values):
        name = self.fresh("s")
        self.write(f"{name} = {self.pick(*values)}")
        return name

    def zero(self):
        return "0" if self.dtype is np.int32 else "0.0"

    def total(self):
        names = [self.start(self.zero(), self.zero(), "w[0]") for _ in range(self.pick(1, 1, 2))]
        guards = "", "", "", f"if {self.element()} > 0: "
        self.loop(*(f"{self.pick(*guards)}{name} += {self.term()}" for name in names))
        self.known += names

    def extreme(self):
        lowest = "-1000" if self.dtype is np.int32 else "-math.inf"
        s, x = self.start(self.element("0"), lowest), self.element()
        forms = [f"{s} = max({s}, {x})", f"{s} = max({x}, {s})", f"{s} = min({s}, {x})"]
        forms += [f"{s} = np.maximum({s}, {x})", f"{s} = {s} if {s} > {x} else {x}"]
        forms += [f"if w[j] > 0 and {x} < {s}: {s} = {x}", f"if {x} > 1: {s} = {x}"]
        forms += [f"if {x} > {s} or {x} != {x}: {s} = {x}", f"if not {x} <= {s}: {s} = {x}"]
        self.loop(self.pick(*forms, f"if {x} > {s}: {s} = {x}", f"if {x} >= {s}: {s} = {x}"))
        self.known.append(s)

    def position(self):
        if self.chance(0.3):
            where = self.start("0")
            self.loop(
                f"if {self.element()} {self.pick('>', '<=')} {self.at('a', where)}: {where} = j"
            )
            self.known.append(where)
            return
        best, where, x = self.start(self.element("0")), self.start("0"), self.element()
        self.loop(f"if {x} {self.pick('>', '>=', '<')} {best}: {best}, {where} = {x}, j")
        self.known.append(where)

    def running(self):
        s = self.start(self.zero())
        steps = [f"{s} += {self.term()}", f"{self.at('out', 'j')} = {s}"]
        self.loop(*self.pick(steps, steps[::-1]))
        self.known.append(s)

    def recurrence(self):
        s = self.start(self.zero())
        self.loop(self.pick(f"{s} = {s} * w[j] + {self.term()}", f"{s} = {self.term()} - {s}"))
        self.known.append(s)

    def store(self):
        self.loop(f"{self.at('out', 'j')} {self.pick('=', '=', '+=', '*=')} {self.term()}")

    def in_memory(self):
        scan = f"{self.at('out', 'j')} = {self.at('out', 'j - 1')} + {self.term()}"
        first = f"if j == 0: {self.at('out', 'j')} = {self.term()}\nelse: {scan}"
        test = f"{self.element()} > {self.pick('0', 'w[j]')}"
        either = (
            f"if {test}: {self.at('out', 'j')} = {self.term()}\nelse: {self.at('out', 'j')} = 1"
        )
        self.loop(self.pick(scan, first, either, f"result[i] += {self.term()}"))

    def launches(self):
        block = self.pick(32, 64, 128, 256, 20)
        for _ in range(3):
            m, n = self.pick(
                (64, 256), (96, 128), (70, 131), (3, 2100), (300, 20), (33, 1), (130, 64), (2, 9000)
            )
            shape = (n, m) if self.by_columns else (m, n)
            a, out = self.data(*shape, dtype=self.dtype), self.data(*shape, dtype=self.dtype)
            if not self.reads_neighbours and self.chance(0.1):
                out = a
            w, result = self.data(n, dtype=self.dtype), self.data(m, dtype=self.dtype)
            picks = Array((n,), np.int32, below=300)
            args = [a, w, picks, out, result, self.pick(0, 1, 3)]
            yield Launch(self.blocks(m, block), block, args)


class Elements(Rows):
    """A thread for each element, which goes over its whole row first."""

    tested_seeds = range(3)

    def generate(self):
        self.by_columns, self.is_awkward = self.chance(0.3), self.chance(0.2)
        self.dtype = self.pick(*[np.float32] * 4, np.float64, np.int32, ml_dtypes.bfloat16)
        self.reads_neighbours, self.has_view, self.known = True, False, []
        self.layout = self.pick("ij", "ji", "flat", "flat", "block")
        self.enter("def kernel(a, w, picks, out, result, r):")
        self.write(f"{'n, m' if self.by_columns else 'm, n'} = a.shape")
        indices = {
            "ij": "i, c = grid(2)",
            "ji": "c, i = grid(2)",
            "flat": self.pick("i, c = divmod(grid(1), n)", "i = grid(1) // n\nc = grid(1) - i * n"),
            "block": "i, c = blockIdx.x, threadIdx.x",
        }
        self.write(indices[self.layout])
        self.guard(self.pick(*["i < m and c < n"] * 5, "i < m and c < min(n, r * 9)"))
        self.write(f"own = {self.element('c')}")
        for _ in range(self.pick(1, 1, 2)):
            self.pick(self.total, self.total, self.extreme, self.position, self.zipped)()
        if self.is_awkward and self.chance(0.3):
            self.write(f"if c == 0: result[i] = {self.known[0]}")
        test = self.pick("", "", "if own > 0: ", "if c != r: ")
        self.write(f"{test}{self.at('out', 'c')} = own * w[c] - ({' + '.join(self.known)})")

    def element(self, j="j"):
        found = super().element(j)
        return self.element(j) if "out" in found else found  # Other threads write the row.

    def zipped(self):
        s = self.start(self.zero())
        other = self.pick("w", "w[r:]", "w[::-1]", "range(3 * n, 0, -2)")
        self.write(f"for x, y in zip({self.at('a', ':')}, {other}): {s} += np.float32(x) * y")
        self.known.append(s)

    def launches(self):
        for _ in range(3):
            m, n = self.pick((64, 128), (70, 131), (3, 300), (300, 20), (33, 1), (130, 64))
            shape = (n, m) if self.by_columns else (m, n)
            a, out = self.data(*shape, dtype=self.dtype), self.data(*shape, dtype=self.dtype)
            w, result = self.data(n, dtype=self.dtype), self.data(m, dtype=self.dtype)
            args = [a, w, Array((n,), np.int32, below=300), out, result, self.pick(0, 1, 3)]
            grids = {
                "ij": ((self.blocks(m, 8), self.blocks(n, 16)), (8, 16)),
                "ji": ((self.blocks(n, 32), self.blocks(m, 2)), (32, 2)),
                "flat": (self.blocks(m * n, 64), 64),
                "block": (self.blocks(m, 1), n + self.pick(0, 0, 5)),
            }
            yield Launch(*grids[self.layout], args)
