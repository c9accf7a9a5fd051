"""The 64-bit descriptors by which a warpgroup's product finds an operand in shared memory.

See "Matrix Descriptor Format" in the PTX manual. Every offset is in units of 16 bytes.
"""

from __future__ import annotations

from ptxjit.ir.hopper import STEP_BYTES, Panels
from ptxjit.lowering.common.code import Code, Operand
from ptxjit.types import Number

# The first bit of each field. The start is at bit 0.
PANEL_STRIDE, EIGHT_ROWS_STRIDE, SWIZZLE_MODE = 16, 32, 62
FIELD_MASK = 0x3FFF
_SWIZZLE_MODES = {128: 1, 64: 2, 32: 3}


def step_descriptors(
    code: Code, address: Operand, panels: Panels, element: Number, steps: int
) -> list[Operand]:
    """One for each instruction. `address` is the operand's place in shared memory, as an i32."""
    start = code.binary("and", code.binary("lshr", address, 4), FIELD_MASK)
    fixed = _SWIZZLE_MODES[panels.width] << SWIZZLE_MODE
    fixed |= (8 * panels.width >> 4) << EIGHT_ROWS_STRIDE
    # An instruction crosses panels only if they are cut along the axis that it does not sum over.
    fixed |= (panels.panel_bytes >> 4 if panels.is_transposed else 1) << PANEL_STRIDE
    descriptors = []
    for step in range(steps):
        # No carry leaves the low word, and adding there takes the GPU one instruction.
        low = code.binary("add", start, fixed % 2**32 + (_offset(panels, element, step) >> 4))
        descriptors.append(code.binary("or", code.cast("zext", low, "i64"), fixed >> 32 << 32))
    return descriptors


def _offset(panels: Panels, element: Number, step: int) -> int:
    if panels.is_transposed:
        return step * (STEP_BYTES // element.itemsize) * panels.width
    panel, within = divmod(step * STEP_BYTES, panels.width)
    return panel * panels.panel_bytes + within
