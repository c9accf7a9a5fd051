"""Public names: threads."""

from ptxjit.intrinsics import atomic as atomic
from ptxjit.intrinsics.barriers import syncthreads as syncthreads
from ptxjit.intrinsics.grid import (
    blockDim as blockDim,
    blockIdx as blockIdx,
    grid as grid,
    gridDim as gridDim,
    gridsize as gridsize,
    threadIdx as threadIdx,
)
