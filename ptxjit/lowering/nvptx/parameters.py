"""How many bytes a kernel's parameters take, and how many PTX allows."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable

from ptxjit.errors import UnsupportedError
from ptxjit.ir.nodes import Function
from ptxjit.ir.tensor_maps import MAP_ALIGNMENT, MAP_BYTES
from ptxjit.types import Machine, Pointer

# Every architecture that we support allows 32,764 bytes from PTX 8.1, which came with CUDA 12.1.
# Only kernels that need it ask for it, so that the others still load on older drivers.
_MOST_BYTES, _MOST_BYTES_IN_OLD_PTX, _PTX_FOR_MORE = 32_764, 4096, 81
_RESERVED_BYTES = 32  # A variant may add the grid, the mailbox and the token, with padding.
MAX_ARGUMENT_BYTES = _MOST_BYTES - _RESERVED_BYTES


def _size(type: Machine) -> int:
    return 8 if isinstance(type, Pointer) else type.itemsize


def _packed_size(types: Iterable[Machine]) -> int:
    """Each parameter is aligned to its own size."""
    end = 0
    for size in map(_size, types):
        end += -end % size + size
    return end


def ptx_version_for(types: Iterable[Machine], tensor_maps: int = 0) -> int:
    """The least PTX version, as in 81 for 8.1, in which a kernel may have these parameters."""
    nbytes = _packed_size(types)
    if tensor_maps:
        nbytes += -nbytes % MAP_ALIGNMENT + MAP_BYTES * tensor_maps
    return _PTX_FOR_MORE if nbytes > _MOST_BYTES_IN_OLD_PTX else 0


def check_parameters(kernel: Function) -> None:
    """The limit holds on the CPU too, so that what runs there also runs on a GPU."""
    needed = _packed_size(param.type for param in kernel.entry.params)
    if needed <= MAX_ARGUMENT_BYTES:
        return
    by_argument: Counter[str] = Counter()
    for param in kernel.entry.params:
        by_argument[param.attr] += _size(param.type)
    [(largest, nbytes)] = by_argument.most_common(1)
    raise UnsupportedError(
        f"the arguments of `{kernel.name}` take {needed} bytes, of which `{largest}` has {nbytes}, "
        f"but a kernel may take at most {MAX_ARGUMENT_BYTES}",
        hint=f"pass `{largest}` as an array",
    )
