"""Public names: threads."""

from ptxjit.intrinsics import atomic as atomic, cg as cg
from ptxjit.intrinsics.barriers import (
    nanosleep as nanosleep,
    syncthreads as syncthreads,
    syncthreads_and as syncthreads_and,
    syncthreads_count as syncthreads_count,
    syncthreads_or as syncthreads_or,
    threadfence as threadfence,
    threadfence_block as threadfence_block,
    threadfence_system as threadfence_system,
)
from ptxjit.intrinsics.grid import (
    blockDim as blockDim,
    blockIdx as blockIdx,
    grid as grid,
    gridDim as gridDim,
    gridsize as gridsize,
    threadIdx as threadIdx,
)
from ptxjit.intrinsics.warps import (
    activemask as activemask,
    all_sync as all_sync,
    any_sync as any_sync,
    ballot_sync as ballot_sync,
    eq_sync as eq_sync,
    laneid as laneid,
    lanemask_lt as lanemask_lt,
    match_all_sync as match_all_sync,
    match_any_sync as match_any_sync,
    shfl_down_sync as shfl_down_sync,
    shfl_sync as shfl_sync,
    shfl_up_sync as shfl_up_sync,
    shfl_xor_sync as shfl_xor_sync,
    syncwarp as syncwarp,
    warpsize as warpsize,
)
from ptxjit.runtime.cpu.deadlock import DeadlockError as DeadlockError
from ptxjit.runtime.sanitizer.errors import SanitizerError as SanitizerError
