"""Public names: arrays."""

import ptxjit.records  # noqa: F401  (Teaches `from_dtype` the structured dtypes.)
from ptxjit.intrinsics import const as const, local as local, shared as shared
from ptxjit.intrinsics.heap import free as free, malloc as malloc
from ptxjit.runtime.captures import set_heap_size as set_heap_size
