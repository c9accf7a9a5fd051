"""Public names: arrays."""

import ptxjit.records  # noqa: F401  (Teaches `from_dtype` the structured dtypes.)
from ptxjit.intrinsics import local as local, shared as shared
