"""Public names: data."""

from ptxjit.runtime.arguments import typeof as typeof
from ptxjit.runtime.arrays import (
    DeviceArray as DeviceArray,
    device_array as device_array,
    device_array_like as device_array_like,
    to_device as to_device,
)
