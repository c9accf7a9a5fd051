"""ptxjit: Python functions as NVIDIA GPU kernels, which also run with no GPU.

Every public name is here, named as in `numba.cuda`.
"""

import typing as _typing

from ptxjit import (
    bootstrap as _bootstrap,  # noqa: F401  (Must be the first.)
    compat as compat,
    libdevice as libdevice,
    records as _records,  # noqa: F401  (Teaches `from_dtype` structured dtypes.)
)
from ptxjit.errors import (
    ArgumentError as ArgumentError,
    CaptureError as CaptureError,
    CompileError as CompileError,
    DriverError as DriverError,
    GradientError as GradientError,
    InternalError as InternalError,
    InvalidValueError as InvalidValueError,
    KernelError as KernelError,
    LaunchError as LaunchError,
    OutOfMemoryError as OutOfMemoryError,
    PtxjitError as PtxjitError,
    PtxjitWarning as PtxjitWarning,
    SetupError as SetupError,
    TypingError as TypingError,
    UnsupportedError as UnsupportedError,
)
from ptxjit.frameworks import (
    dtypes as _dtypes,  # noqa: F401  (Teaches `from_dtype` those of PyTorch.)
    dynamo as _dynamo,
)
from ptxjit.intrinsics import atomic as atomic, cg as cg
from ptxjit.intrinsics.assembly import architecture as architecture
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
from ptxjit.intrinsics.iterators import unroll as unroll
from ptxjit.intrinsics.memory import const as const, local as local, shared as shared
from ptxjit.intrinsics.memory.heap import free as free, malloc as malloc
from ptxjit.intrinsics.memory.vectors import (
    bfloat16x2 as bfloat16x2,
    bfloat16x4 as bfloat16x4,
    bfloat16x8 as bfloat16x8,
    float8_e4m3fnx4 as float8_e4m3fnx4,
    float8_e4m3fnx8 as float8_e4m3fnx8,
    float8_e4m3fnx16 as float8_e4m3fnx16,
    float8_e5m2x4 as float8_e5m2x4,
    float8_e5m2x8 as float8_e5m2x8,
    float8_e5m2x16 as float8_e5m2x16,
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
from ptxjit.intrinsics.numbers import fp16 as fp16
from ptxjit.intrinsics.numbers.bits import (
    brev as brev,
    clz as clz,
    ffs as ffs,
    popc as popc,
    selp as selp,
)
from ptxjit.intrinsics.numbers.maths import cbrt as cbrt, fma as fma
from ptxjit.intrinsics.pointers import carray as carray, farray as farray, pointer_to as pointer_to
from ptxjit.intrinsics.tiles import tile as tile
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
from ptxjit.linkable import (
    Archive as Archive,
    Cubin as Cubin,
    CUSource as CUSource,
    Fatbin as Fatbin,
    Object as Object,
    PTXSource as PTXSource,
)
from ptxjit.pointers import CPointer as CPointer, voidptr as voidptr
from ptxjit.runtime.backend import (
    backend_name as backend_name,
    get_current_device as get_current_device,
    gpus as gpus,
    is_available as is_available,
    list_devices as list_devices,
    select_device as select_device,
)
from ptxjit.runtime.contexts import (
    Context as Context,
    close as close,
    current_context as current_context,
    detect as detect,
)
from ptxjit.runtime.cpu.deadlock import DeadlockError as DeadlockError
from ptxjit.runtime.data.arrays import (
    DeviceArray as DeviceArray,
    device_array as device_array,
    device_array_like as device_array_like,
    to_device as to_device,
    to_device_async as to_device_async,
)
from ptxjit.runtime.data.captures import set_heap_size as set_heap_size
from ptxjit.runtime.data.pinned import (
    MappedArray as MappedArray,
    managed_array as managed_array,
    managed_array_like as managed_array_like,
    mapped as mapped,
    mapped_array as mapped_array,
    mapped_array_like as mapped_array_like,
    pinned as pinned,
    pinned_array as pinned_array,
    pinned_array_like as pinned_array_like,
)
from ptxjit.runtime.data.wrapping import (
    as_cuda_array as as_cuda_array,
    from_cuda_array_interface as from_cuda_array_interface,
    from_dlpack as from_dlpack,
    is_cuda_array as is_cuda_array,
)
from ptxjit.runtime.devices.interface import Device as Device
from ptxjit.runtime.dispatch.dispatcher import wait_for_compiles as wait_for_compiles
from ptxjit.runtime.jit import compile_ptx as compile_ptx, jit as jit
from ptxjit.runtime.kernel import Kernel as Kernel
from ptxjit.runtime.launcher import Launcher as Launcher
from ptxjit.runtime.memory.pools import release_unused_memory as release_unused_memory
from ptxjit.runtime.passing.arguments import typeof as typeof
from ptxjit.runtime.prebuilt.modules import (
    Module as Module,
    ModuleKernel as ModuleKernel,
    load_module as load_module,
)
from ptxjit.runtime.queueing.events import (
    Event as Event,
    event as event,
    event_elapsed_time as event_elapsed_time,
)
from ptxjit.runtime.queueing.graphs import Graph as Graph, capture as capture
from ptxjit.runtime.queueing.streams import (
    Stream as Stream,
    default_stream as default_stream,
    external_stream as external_stream,
    legacy_default_stream as legacy_default_stream,
    per_thread_default_stream as per_thread_default_stream,
    stream as stream,
    synchronize as synchronize,
)
from ptxjit.runtime.sanitizer.errors import SanitizerError as SanitizerError
from ptxjit.store import cache_info as cache_info, clear_cache as clear_cache
from ptxjit.type_names import (
    NPDatetime as NPDatetime,
    NPTimedelta as NPTimedelta,
    UniTuple as UniTuple,
    b1 as b1,
    bool_ as bool_,
    byte as byte,
    c8 as c8,
    c16 as c16,
    char as char,
    double as double,
    f2 as f2,
    f4 as f4,
    f8 as f8,
    float_ as float_,
    i1 as i1,
    i2 as i2,
    i4 as i4,
    i8 as i8,
    int_ as int_,
    intc as intc,
    intp as intp,
    long_ as long_,
    longlong as longlong,
    none as none,
    short as short,
    size_t as size_t,
    ssize_t as ssize_t,
    u1 as u1,
    u2 as u2,
    u4 as u4,
    u8 as u8,
    uchar as uchar,
    uint as uint,
    uintc as uintc,
    uintp as uintp,
    ulong as ulong,
    ulonglong as ulonglong,
    ushort as ushort,
)
from ptxjit.types import (
    bfloat16 as bfloat16,
    boolean as boolean,
    complex64 as complex64,
    complex128 as complex128,
    float8_e4m3fn as float8_e4m3fn,
    float8_e5m2 as float8_e5m2,
    float16 as float16,
    float32 as float32,
    float64 as float64,
    from_dtype as from_dtype,
    int8 as int8,
    int16 as int16,
    int32 as int32,
    int64 as int64,
    uint8 as uint8,
    uint16 as uint16,
    uint32 as uint32,
    uint64 as uint64,
    void as void,
)

if _typing.TYPE_CHECKING:
    from ptxjit.lazy import *  # noqa: F403
else:
    from ptxjit.lazy import load as __getattr__, names as __dir__  # noqa: F401

_dynamo.keep_out()

__version__ = "0.1.0"
