"""How much shared memory the operands of products may take."""

from __future__ import annotations

from ptxjit.analysis.effects import shared_layout
from ptxjit.passes.tiles.team import BUFFER, Team

# By architecture, since code may be compiled for another than the device's.
_KILOBYTES = {70: 96, 72: 96, 75: 64, 80: 163, 87: 163, 90: 227, 100: 227, 103: 227, 110: 227}
_USUAL_KILOBYTES = 99
_RESERVED_BYTES = 2048  # For reductions, and for what the driver keeps in each block.


def room_for_operands(team: Team, blocks: int = 1) -> int:
    """The bytes for each of so many `blocks` on one multiprocessor."""
    most = team.hardware.block_shared_bytes
    if team.architecture:
        most = min(most, 1024 * _KILOBYTES.get(team.architecture, _USUAL_KILOBYTES))
    buffers = (node.attr for node in team.function.nodes() if node.op is BUFFER)
    lasting = sum(each.nbytes for each in buffers if each.lasting)
    return most // blocks - shared_layout(team.function)[1] - lasting - _RESERVED_BYTES
