"""What a tile kernel means: its source run by NumPy, one block after another, as one thread."""

import ast
import itertools
from types import SimpleNamespace

import ml_dtypes
import numpy as np

DTYPES = {
    **{name: np.dtype(name) for name in "float16 float32 float64".split()},
    **{name: np.dtype(name) for name in "int8 uint8 int16 int32 int64 bool".split()},
    **{name: np.dtype(getattr(ml_dtypes, name)) for name in ("bfloat16", "float8_e4m3fn")},
    "float8_e5m2": np.dtype(ml_dtypes.float8_e5m2),
}
NAMED = {name.replace("bool", "bool_"): dtype.type for name, dtype in DTYPES.items()}


def is_float(dtype):
    return "float" in dtype.name


def _overlap(array, origin, shape):
    """The slices of the array and of the tile that are the same elements."""
    inner, outer = [], []
    for start, size, extent in zip(np.atleast_1d(origin).tolist(), shape, array.shape, strict=True):
        low, high = min(max(start, 0), extent), max(min(start + size, extent), 0)
        outer.append(slice(low, high))
        inner.append(slice(low - start, high - start) if low < high else slice(0))
    return tuple(outer), tuple(inner)


def load(array, origin, shape, fill=0):
    result = np.full(shape, fill, array.dtype)
    outer, inner = _overlap(array, origin, result.shape)
    result[inner] = array[outer]
    return result


def store(array, origin, value):
    outer, inner = _overlap(array, origin, value.shape)
    array[outer] = value[inner].astype(array.dtype)


def atomic_add(array, origin, value):
    outer, inner = _overlap(array, origin, value.shape)
    array[outer] += value[inner].astype(array.dtype)


def dot(a, b, tf32=False):
    if a.dtype.itemsize <= (2 if is_float(a.dtype) else 1) and a.dtype != bool:
        wide = np.float32 if is_float(a.dtype) else np.int32
        return a.astype(wide) @ b.astype(wide)
    return a @ b


tile = SimpleNamespace(
    load=load,
    store=store,
    atomic_add=atomic_add,
    dot=dot,
    zeros=np.zeros,
    full=np.full,
    arange=np.arange,
)


class _CallDot(ast.NodeTransformer):
    def visit_BinOp(self, node):
        self.generic_visit(node)
        if not isinstance(node.op, ast.MatMult):
            return node
        return ast.Call(ast.parse("tile.dot", mode="eval").body, [node.left, node.right], [])


def compiled(source, mode="exec"):
    tree = ast.fix_missing_locations(_CallDot().visit(ast.parse(source, mode=mode)))
    return compile(tree, "<model>", mode)


def new_scope():
    block = SimpleNamespace(
        blockIdx=SimpleNamespace(x=0, y=0),
        threadIdx=SimpleNamespace(x=0),
        blockDim=SimpleNamespace(x=1),
        syncthreads=lambda: None,
        shared=SimpleNamespace(array=np.zeros),
    )
    return {"np": np, "tile": tile, "ptxjit": block, **NAMED}


def run(source, grid, arguments):
    scope = new_scope()
    exec(compiled(source), scope)
    for x, y in itertools.product(*map(range, grid)):
        scope["ptxjit"].blockIdx = SimpleNamespace(x=x, y=y)
        with np.errstate(all="ignore"):
            scope["kernel"](*arguments)
