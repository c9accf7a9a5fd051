"""Public names: data."""

from ptxjit.runtime.arguments import typeof as typeof
from ptxjit.runtime.arrays import (
    DeviceArray as DeviceArray,
    device_array as device_array,
    device_array_like as device_array_like,
    to_device as to_device,
    to_device_async as to_device_async,
)
from ptxjit.runtime.interop import (
    as_cuda_array as as_cuda_array,
    from_cuda_array_interface as from_cuda_array_interface,
    from_dlpack as from_dlpack,
    is_cuda_array as is_cuda_array,
)
from ptxjit.runtime.memory import release_unused_memory as release_unused_memory
from ptxjit.runtime.pinned import (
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
