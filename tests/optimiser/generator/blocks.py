"""Kernels whose threads pass a value `v` through several cooperative steps, in a 1-D block.

A step may assume that nobody still uses the shared array that it is given.
"""

import numpy as np
from optimiser.generator.program import Launch, Program

_FULL = "0xFFFFFFFF"


class Barriers(Program):
    rewrites = ("fold blocks into warps",)
    blocks_of = 32, 64, 64, 128, 256, 96, 40

    def steps(self):
        common = [self.tree] * 4 + [self.scan, self.scan, self.neighbours, self.neighbours]
        rare = [self.broadcast, self.serial, self.count, self.bins, self.through_global]
        rare += [self.in_place, self.in_place, self.filtered]
        others = [self.exchange, self.running, self.permuted, self.halo, self.leave]
        return common + rare + others * 2 + [self.idle_barrier, self.warp_tree]

    def generate(self):
        self.block = self.pick(*self.blocks_of)
        self.dtype = self.pick(np.float32, np.float32, np.float32, np.int32, np.float64, np.int64)
        self.size = self.pick(str(self.block), "blockDim.x")
        self.is_dynamic = self.chance(0.15)
        self.arrays, self.in_use, self.nesting = [], set(), 0
        self.enter("def kernel(a, out, result, scratch, total, r):")
        self.write(f"t = threadIdx.x\ni = {self.grid_index('x')}\nn = a.size")
        for _ in range(1 if self.is_dynamic else 2):
            self.arrays.append(self.fresh("s"))
            length = 0 if self.is_dynamic else self.block
            self.write(f"{self.arrays[-1]} = shared.array({length}, a.dtype)")
        self.write("bins = shared.array(4, np.int32)")
        if self.chance(0.15):
            self.write(f"if {self.pick('blockIdx.x == r', 'i - t >= n')}: return")
        self.load()
        for _ in range(self.pick(1, 1, 1, 2, 3)):
            self.step()
        endings = ["if i < n: out[i] = v", "if t == 0: result[blockIdx.x] = v"]
        if np.issubdtype(self.dtype, np.integer):
            endings.append(f"if t == 0: atomic.{self.pick('add', 'max')}(total, 0, v)")
        self.write(self.pick(*endings, *endings, "\n".join(endings), "if i < n: out[i] += v"))

    def load(self):
        loads = [
            "v = a[i] if i < n else a.dtype.type(0)",
            "v = a[min(i, n - 1)]",
            "v = a.dtype.type(0)\nif i < n: v = a[i] * a[n - 1 - i]",
            "v = a.dtype.type(0)\nfor at in range(i, n, gridsize(1)): v += a[at]",
        ]
        self.write(self.pick(loads[0], *loads))

    def step(self):
        if self.nesting or self.chance(0.8):
            self.pick(*self.steps())()
            return
        # The whole block takes the same way.
        headers = "for _ in range(r):", "for _ in range(2):", "if r > 1:", "if blockIdx.x % 2:"
        self.settle()
        with self.suite(self.pick(*headers)):
            self.nesting += 1
            self.step()
            self.settle()
            self.nesting -= 1

    def settle(self):
        if self.in_use:
            self.write("syncthreads()")
            self.in_use.clear()

    def take(self, name=None):
        name = name or self.pick(*self.arrays)
        if name in self.in_use:
            self.settle()
        self.in_use.add(name)
        return name

    def published(self):
        s = self.take()
        self.write(f"{s}[t] = v\nsyncthreads()")
        return s

    def combined(self, x, y):
        forms = [f"{x} + {y}"] * 5 + [f"max({x}, {y})", f"min({y}, {x})", f"{x} - {y}"]
        return self.pick(*forms)

    def tree(self):
        s, h = self.published(), self.fresh("h")
        join = f"{s}[t] = {self.combined(f'{s}[t]', f'{s}[t + {h}]')}"
        within = "" if self.block.bit_count() == 1 else f" and t + {h} < {self.size}"
        halves = tuple(self.block >> k for k in range(1, self.block.bit_length()))
        halving = f"""
            {h} = {self.size} // 2
            while {h} > 0:
                if t < {h}: {join}
                syncthreads()
                {h} {self.pick("//= 2", ">>= 1")}
        """
        interleaved = f"""
            {h} = 1
            while {h} < {self.size}:
                if t % (2 * {h}) == 0{within}: {join}
                syncthreads()
                {h} *= 2
        """
        listed = f"""
            for {h} in {halves}:
                if t < {h}: {join}
                syncthreads()
        """
        strided = f"""
            {h} = 1
            while {h} < {self.size}:
                at = 2 * {h} * t
                if at + {h} < {self.size}: {s}[at] += {s}[at + {h}]
                syncthreads()
                {h} *= 2
        """
        self.write(self.pick(halving, halving, interleaved, listed, strided))
        self.write(self.pick(f"v = {s}[0]", f"v = {s}[0]", f"v -= {s}[0]", f"v = {s}[t]"))

    def scan(self):
        s, d = self.published(), self.fresh("d")
        self.write(f"""
            {d} = 1
            while {d} < {self.size}:
                left = {s}[t - {d}] if t >= {d} else a.dtype.type(0)
                syncthreads()
                {self.pick("", f"if t >= {d}: ")}{s}[t] = {self.combined(f"{s}[t]", "left")}
                syncthreads()
                {d} *= 2
        """)
        self.write(self.pick(f"v = {s}[t]", f"if t > 0: v = {s}[t - 1]"))

    def neighbours(self):
        s, size = self.published(), self.size
        places = [f"{size} - 1 - t", f"(t + 1) % {size}", "max(t - 1, 0)", "t ^ 1", "t // 2", "t"]
        places += [f"(t + r) % {size}", f"t * 32 % {size}", f"(7 if v > 1 else t) % {size}"]
        self.write(f"v = {self.combined(*(f'{s}[{self.pick(*places)}]' for _ in range(2)))}")

    def exchange(self):
        """A step of a sorting network, made by other threads than those that stored the pair."""
        s, gap = self.published(), self.pick(1, 2, 4)
        test = self.pick(f"{s}[at] > {s}[at + {gap}]", "v > 0", "i < n")
        self.write(f"""
            at = t // {gap} * {2 * gap} + t % {gap}
            if at < {self.size} and {test}: {s}[at], {s}[at + {gap}] = {s}[at + {gap}] + v, {s}[at]
            syncthreads()
            v = {s}[t]
        """)

    def running(self):
        """A sum in shared memory, in a loop whose length differs between threads."""
        s, place = self.published(), self.pick("t", "t", f"{self.size} - 1 - t")
        ends = self.pick(f"t, min(n, 300), {self.size}", "t % 3", "min(r, n)", "min(t, r, n)")
        self.write(f"""
            for at in range({ends}):
                {self.pick("", "if at != r: ")}{s}[{place}] += a[at]{self.pick("", " * v")}
            syncthreads()
            v = {s}[t]
        """)

    def permuted(self):
        s = self.take()
        self.write(f"""
            {s}[{self.pick("t ^ 5", f"{self.size} - 1 - t", f"(t + 3) % {self.size}")}] = v
            syncthreads()
            v = {s}[t] - v
        """)

    def halo(self):
        s = self.take()
        self.write(f"""
            if t < {self.size} - 2: {s}[t + 1] = v
            if t == {self.pick(0, 7)}: {s}[0] = a[max(min(i, n) - 1, 0)]
            if t == 0: {s}[{self.size} - 1] = a[0]
            syncthreads()
            if 0 < t < {self.size} - 1: v = {s}[t - 1] + {s}[t] - {s}[t + 1]
        """)

    def leave(self):
        self.write(f"if blockIdx.x % 5 == {self.pick('r', '1')}: return")

    def broadcast(self):
        s = self.take()
        self.write(f"if t == {self.pick('0', 'r', '31')}: {s}[0] = v\nsyncthreads()\nv += {s}[0]")

    def serial(self):
        s = self.published()
        with self.suite(self.pick("if t == 0:", "if t < 3:", "if v > 0:")):
            self.write(f"for k in range({self.pick(self.size, 't', '5')}): v += {s}[k]")

    def in_place(self):
        """One thread folds some elements into another, which may be among them."""
        s, into = self.published(), self.pick("0", "0", "0", "3", "r")
        join = f"{s}[{into}] = {self.combined(f'{s}[{into}]', f'{s}[k]')}"
        with self.suite(f"if t == {self.pick(0, 0, 5)}:"):
            self.write(f"for k in range({self.pick(1, 1, 4, 'r')}, {self.size}): {join}")
            self.write(f"v = {s}[{self.pick(into, into, '1')}]")
        if self.chance(0.3):
            self.write(f"syncthreads()\nv += {s}[0]")

    def filtered(self):
        """Weights that all threads share, under a test that may keep them out of bounds."""
        s, test = self.published(), self.pick("i < n", "i + 7 < n", "v > 0 and n > 7")
        with self.suite(f"if {test}:"):
            self.write(f"for k in range(5): v += {s}[(t + k) % {self.size}] * a[k]")

    def count(self):
        self.write(f"if syncthreads_{self.pick('count', 'or', 'and')}(v > r) % 2: v += v")

    def bins(self):
        self.take("bins")
        place = self.pick("t % 3 if v > 0 else 3", "2")
        self.write(f"""
            if t < 4: bins[t] = 0
            syncthreads()
            atomic.{self.pick("add", "add", "max", "xor")}(bins, {place}, t)
            syncthreads()
            v += a.dtype.type(bins[t % 4])
        """)

    def through_global(self):
        self.take("scratch")
        self.write(f"scratch[i] = v\nsyncthreads()\nv -= scratch[i - t + (t + 3) % {self.size}]")

    def idle_barrier(self):
        self.write("syncthreads()")

    def warp_tree(self):
        if self.block % 32:
            return self.tree()
        shuffle = self.pick("shfl_down_sync", "shfl_xor_sync")
        with self.suite("for delta in (16, 8, 4, 2, 1):"):
            self.write(f"other = {shuffle}({_FULL}, v, delta)\nv = {self.combined('v', 'other')}")

    def launches(self):
        for _ in range(3):
            n = self.pick(16 * self.block, 64 * self.block, 75 * self.block, 777, 9001, 5)
            grid = self.blocks(n, self.block)
            lengths = n, n, grid, grid * self.block, 1
            arrays = [self.data(length, dtype=self.dtype) for length in lengths]
            shared_bytes = self.block * np.dtype(self.dtype).itemsize if self.is_dynamic else 0
            yield Launch(grid, self.block, [*arrays, self.pick(0, 1, 2, 3)], shared_bytes)


class Warps(Barriers):
    rewrites = ()
    blocks_of = 32, 64, 128, 96

    def steps(self):
        own = [self.warp_tree, self.shuffle, self.warp_scan, self.vote, self.some_lanes]
        return own * 2 + [self.within_warp, self.two_levels, self.two_levels, self.neighbours]

    def shuffle(self):
        kind = self.pick("shfl_sync", "shfl_up_sync", "shfl_down_sync", "shfl_xor_sync")
        lane, width = self.pick("1", "r", "7", "t % 5"), self.pick(32, 32, 8)
        self.write(f"v += {kind}({_FULL}, v, {lane}, {width})")

    def warp_scan(self):
        self.write(f"""
            for delta in (1, 2, 4, 8, 16):
                other = shfl_up_sync({_FULL}, v, delta)
                if {self.pick("laneid", "t % 32")} >= delta: v += other
        """)

    def vote(self):
        votes = [f"{kind}_sync({_FULL}, v > r)" for kind in ("any", "all", "eq")]
        votes += [f"popc(ballot_sync({_FULL}, v > r) & lanemask_lt()) % 2"]
        self.write(f"if {self.pick(*votes, f'match_any_sync({_FULL}, v > r) & 1')}: v += v")

    def some_lanes(self):
        self.write(f"""
            chosen = {self.pick("v > 0", "t % 3 == 0", "i < n", "laneid < 16")}
            mask = ballot_sync({_FULL}, chosen)
            if chosen: v -= shfl_sync(mask, v, ffs(mask) - 1)
        """)

    def within_warp(self):
        s = self.take()
        self.write(f"{s}[t] = v\nsyncwarp()\nv += {s}[t ^ {self.pick(1, 16, 31)}]")

    def two_levels(self):
        self.warp_tree()
        s = self.take()
        self.write(f"""
            if laneid == 0: {s}[t // 32] = v
            syncthreads()
            if t < 32:
                v = {s}[t] if t < {self.size} // 32 else a.dtype.type(0)
                for delta in (2, 1): v += shfl_down_sync({_FULL}, v, delta)
        """)
