"""Public names: library."""

from ptxjit import extending as extending, random as random
from ptxjit.intrinsics import pipeline as pipeline, wmma as wmma
from ptxjit.intrinsics.assembly import architecture as architecture
from ptxjit.intrinsics.cache_hints import (
    ldca as ldca,
    ldcg as ldcg,
    ldcs as ldcs,
    ldcv as ldcv,
    ldg as ldg,
    ldlu as ldlu,
    stcg as stcg,
    stcs as stcs,
    stwb as stwb,
    stwt as stwt,
)
from ptxjit.intrinsics.inline import inline_ptx as inline_ptx
from ptxjit.intrinsics.vectors import (
    bfloat16x2 as bfloat16x2,
    bfloat16x4 as bfloat16x4,
    bfloat16x8 as bfloat16x8,
    float16x2 as float16x2,
    float16x4 as float16x4,
    float16x8 as float16x8,
    float32x1 as float32x1,
    float32x2 as float32x2,
    float32x3 as float32x3,
    float32x4 as float32x4,
    float64x1 as float64x1,
    float64x2 as float64x2,
    float64x3 as float64x3,
    float64x4 as float64x4,
    int8x1 as int8x1,
    int8x2 as int8x2,
    int8x3 as int8x3,
    int8x4 as int8x4,
    int8x8 as int8x8,
    int8x16 as int8x16,
    int16x1 as int16x1,
    int16x2 as int16x2,
    int16x3 as int16x3,
    int16x4 as int16x4,
    int16x8 as int16x8,
    int32x1 as int32x1,
    int32x2 as int32x2,
    int32x3 as int32x3,
    int32x4 as int32x4,
    int64x1 as int64x1,
    int64x2 as int64x2,
    int64x3 as int64x3,
    int64x4 as int64x4,
    load_vector as load_vector,
    store_vector as store_vector,
    uint8x1 as uint8x1,
    uint8x2 as uint8x2,
    uint8x3 as uint8x3,
    uint8x4 as uint8x4,
    uint8x8 as uint8x8,
    uint8x16 as uint8x16,
    uint16x1 as uint16x1,
    uint16x2 as uint16x2,
    uint16x3 as uint16x3,
    uint16x4 as uint16x4,
    uint16x8 as uint16x8,
    uint32x1 as uint32x1,
    uint32x2 as uint32x2,
    uint32x3 as uint32x3,
    uint32x4 as uint32x4,
    uint64x1 as uint64x1,
    uint64x2 as uint64x2,
    uint64x3 as uint64x3,
    uint64x4 as uint64x4,
)
from ptxjit.library import block as block, warp as warp
from ptxjit.library.constants import Const as Const
from ptxjit.library.gufuncs import guvectorize as guvectorize
from ptxjit.library.reductions import Reduce as Reduce, Scan as Scan, reduce as reduce, scan as scan
from ptxjit.library.tuning import autotune as autotune
from ptxjit.library.ufuncs import vectorize as vectorize
