"""What a kernel cannot do with tiles is refused at its line, and its near neighbours are not."""

import math
import textwrap

import numpy as np
import pytest
from fuzz.compare import define

import ptxjit
from ptxjit import blockIdx, threadIdx, tile

HEAD = """def kernel(a, cube, counts, n):
    t = tile.load(a, (0, 0), (16, 8))
    ints = tile.load(counts, 0, 8)
"""
TYPES = "float32[:, ::1], float32[:, :, ::1], int32[::1], int64"


def bump(t):
    t += 1
    return t


def halve_until_small(x):
    while x > 1:
        x /= 2
    return x


def compile_body(body):
    """The lines of `body` are separated by `;;`. It ends by storing `t`."""
    lines = "\n".join([*body.split(";;"), "tile.store(a, (0, 0), t)"])
    source = HEAD + textwrap.indent(lines, "    ") + "\n"
    scope = {**globals(), "np": np, "math": math, "ptxjit": ptxjit, "tile": tile}
    scope |= {"blockIdx": blockIdx, "threadIdx": threadIdx}
    ptxjit.jit(define(source, "<tiles>", scope), cache=False).inspect_types(TYPES)


REFUSED = {
    # Divergence
    "if threadIdx.x < 32:;;  t = t + 1  #": "different ways at line 4",
    "if threadIdx.x >= n: return;;t = t * 2  #": "different ways at line 4",
    "for i in range(threadIdx.x, n):;;  t += 1  #": "different ways at line 4",
    "for i in range(n):;;  t = t * 2  #;;  if a[i, threadIdx.x]: break": "ways at line 6",
    "if ptxjit.atomic.add(counts, 0, 1):;;  t = -t  #": "different ways at line 4",
    "u = -t;;t = t if threadIdx.x else u;;t = t + 1  #": "with different tiles",
    "t = tile.load(a, (ptxjit.grid(1), 0), (16, 8))  #": "this origin may differ",
    "t = tile.load(cube[threadIdx.y], (0, 0), (16, 8))  #": "this array may differ",
    "t = t * a[threadIdx.x, 0]  #": "a number here may differ",
    "own = ptxjit.local.array(9, np.int8);;own[threadIdx.x] = 1;;t = t + own[n]  #": "may differ",
    "t = tile.load(np.zeros((4, 4)), (0, 0), (16, 8))  #": "belongs to one thread",
    # In place
    "u = t;;t += 1  #;;t = t + u": "changes `t` in place",
    "u = t.T;;u *= 2  #": "changes `u` in place",
    "row = t[0];;t -= 1  #;;t = t + row": "changes `t` in place",
    "u = t;;for i in range(n):;;  t += 1  #;;t = t - u": "changes `t` in place",
    "u = t + 1 if n else t;;u += 1  #": "changes `u` in place",
    "u = v = t * 2;;for i in range(n):;;  u += 1  #;;  v = v + 1;;t = u + v": "changes `u`",
    "pair = (t, -t);;u = pair[n];;u += 1  #": "changes `u` in place",
    "ints /= 2  #": "float64, which cannot go back in place into `ints`",
    "ints += t  #": "cannot go back in place into `ints`, of shape (8,)",
    # Shapes and types
    "t = t + t.sum(axis=1)  #": "(16, 8) and (16,) do not broadcast",
    "t = t @ t  #": "8 is not 16",
    "t = t @ a  #": "needs two, but `a` is",
    "t = t + a  #": "tiles and real numbers, but `a` is",
    "t = a * t  #": "tiles and real numbers, but `a` is",
    "t = t * 1j  #": "tiles and real numbers",
    "t = t & 1  #": "cannot take float32 and int",
    "t = t[None]  #": "one or two axes",
    "t = t[:, :4]  #": "must take the whole axis",
    "t = t[t > 0]  #": "a tile cannot be an index",
    "t = t.reshape(8, 16)  #": "only gain or lose an axis of extent 1",
    "t = t.sum(axis=2)  #": "axis 2 is out of bounds",
    "t = t.sum(axis=n)  #": "needs a constant integer, a tuple of them, or None for `axis`",
    "t = t.squeeze(0)  #": "only an axis of extent 1",
    "t = t.astype(np.complex64)  #": "real numbers or bools",
    "t = ints ** -1  #": "negative power",
    "t = ints.astype(np.int8) + 300  #": "300 is out of bounds for int8",
    "t = tile.zeros((n, 8), np.float32)  #": "must be a constant",
    "t = tile.zeros((0, 8), np.float32)  #": "cannot be empty",
    "t = tile.zeros((1024, 1024), np.float32)  #": "at most 262144 elements",
    "t = tile.zeros((16, 8))  #": "missing a required argument: 'dtype'",
    "t = tile.arange(n)  #": "a constant integer",
    "t = tile.load(counts, 0, 8, fill=-math.inf)  #": "int32 cannot hold -inf",
    "t = tile.load(cube, (0, 0), (16, 8))  #": "the tile has 2 axes, but `cube` has 3 axes",
    "t = tile.load(cube, (0, 0, 0), (1, 16, 8))  #": "one or two axes",
    "t = tile.load(a, 0, (16, 8))  #": "the origin has 1",
    "t = tile.load(a, (n / 2, 0), (16, 8))  #": "must be an integer",
    "tile.store(a, (0, 0), 1.0)  #": "needs a tile for `value`",
    "u = 0;;for i in range(n):;;  u = u + t  #;;t = u": "int64 on one path and tile float32",
    # A tile is neither a number nor an array
    "if t > 0: return  #": "a condition takes no whole tile",
    "t = max(t, 0)  #": "tile",
    "t = math.erf(t)  #": "`math.erf()` takes no whole tile",
    "t[0, 0] = 1  #": "cannot be assigned",
    "a[:16, :8] = t  #": "cannot be assigned to an array's elements",
    "np.exp(t, out=t)  #": "takes no `out`",
    "print(t)  #": "tile float32[16, 8]",
    "for row in t: pass  #": "tile float32[16, 8]",
    "t = tile.map(lambda x: x + a[0, 0], t)  #": "can only compute with numbers",
    "t = tile.map(lambda x: x + threadIdx.x, t)  #": "can only compute with numbers",
    "t = tile.map(lambda x: x + ints.sum(), t)  #": "can only compute with numbers",
    "t = tile.map(lambda x: (x, x), t)  #": "but this gives",
    "t = tile.map(lambda x: 2**x, ints)  #": "cannot raise",
}


@pytest.mark.parametrize("body", REFUSED)
def test_refused(body):
    with pytest.raises(ptxjit.CompileError) as caught:
        compile_body(body)
    assert REFUSED[body] in caught.value.message
    [marked] = [at for at, line in enumerate(body.split(";;")) if line.endswith("#")]
    assert (caught.value.at.file, caught.value.at.line) == ("<tiles>", 4 + marked)


@pytest.mark.parametrize(
    "body, hint",
    [
        ("u = counts[ints]", "to gather"),
        ("if threadIdx.x == 0: a[0, 0] = t.sum()", "before the branch"),
    ],
)
def test_hints(body, hint):
    with pytest.raises(ptxjit.TypingError, match=f"hint: .*{hint}"):
        compile_body(body)


def test_a_device_function_cannot_change_a_tile_that_its_caller_still_uses():
    with pytest.raises(ptxjit.TypingError, match=r"(?s)changes `t` in place.*t \+= 1.*bump\(t\)"):
        compile_body("bump(t)")


def test_a_function_of_elements_must_be_sure_to_end():
    with pytest.raises(ptxjit.TypingError, match="`while` loop"):
        compile_body("t = tile.map(halve_until_small, t)")


@pytest.mark.parametrize(
    "body",
    [
        "if blockIdx.x >= counts[blockIdx.y]: return",
        "if threadIdx.x == 0: counts[0] = 1",
        "for i in range(threadIdx.x, n, 128): counts[i] = 0",
        "assert counts[threadIdx.x] > 0",
        "if counts[threadIdx.x] < 0: raise ValueError('negative')",
        "if ptxjit.syncthreads_or(counts[threadIdx.x]): t = -t",
        "s = ptxjit.shared.array(1, np.int64);;t = tile.load(a, (s[0], 0), (16, 8))",
        "while t.max() > 1: t /= 2",
        "t = bump(t)",
        "u = t.copy();;t += 1;;t = t + u",
        "u = t.astype(np.float32);;t += 1;;t = t + u",
        "t -= t.max(axis=1)[:, None];;t += t",
        "u = t * 1;;for i in range(n):;;  t, u = u, t;;  t += u",
        "u = None;;for i in range(n):;;  u = t * 1 if u is None else u;;  u += t;;t = u",
        "for i in range(n):;;  u = t + 1;;  t += u;;  t = u",
    ],
)
def test_accepted(body):
    compile_body(body)
