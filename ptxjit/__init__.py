"""ptxjit: Python functions as NVIDIA GPU kernels, which also run with no GPU.

Every public name is here, spelt as in `numba.cuda`.
"""

# isort: off
# Errors
from ptxjit.errors import (
    ArgumentError as ArgumentError,
    CompileError as CompileError,
    DriverError as DriverError,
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

# Types
from ptxjit.types import (
    boolean as boolean,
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

# Inside kernels: threads and memory
from ptxjit.intrinsics import shared as shared
from ptxjit.intrinsics.grid import (
    blockDim as blockDim,
    blockIdx as blockIdx,
    grid as grid,
    gridDim as gridDim,
    gridsize as gridsize,
    threadIdx as threadIdx,
)

# Inside kernels: cooperation
from ptxjit.intrinsics import atomic as atomic
from ptxjit.intrinsics.barriers import syncthreads as syncthreads

# Compiling and launching
from ptxjit.runtime.kernel import Kernel as Kernel, compile_ptx as compile_ptx, jit as jit

# Devices, arrays and streams
from ptxjit.runtime.arrays import (
    DeviceArray as DeviceArray,
    device_array as device_array,
    device_array_like as device_array_like,
    to_device as to_device,
)
from ptxjit.runtime.backend import (
    backend_name as backend_name,
    get_current_device as get_current_device,
    is_available as is_available,
)
from ptxjit.runtime.streams import (
    Stream as Stream,
    default_stream as default_stream,
    stream as stream,
    synchronize as synchronize,
)

__version__ = "0.1.0"
