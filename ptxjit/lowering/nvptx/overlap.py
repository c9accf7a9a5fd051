"""Lets a kernel's launch overlap the end of the kernel before it: programmatic dependent launch.

Such a launch may begin once every block of the earlier kernel has left, while its writes are still
being flushed. Each thread first waits for that, so the meaning is that of any other launch. In any
other launch the wait does nothing.
"""

from __future__ import annotations

import re

FIRST_ARCHITECTURE = 90

# The assembler may move a non-coherent load above the wait, but not above a way out of the kernel.
# It cannot tell that this one is never taken.
_WAIT = """\
	{ .reg .b32 %blocks; .reg .pred %never;
	griddepcontrol.wait;
	mov.u32 %blocks, %nctaid.x; setp.eq.u32 %never, %blocks, 0; @%never exit; }
"""

# From an entry's name to the end of its declarations.
_HEAD = re.compile(r"^\.visible \.entry [^{]*^\{\n(?:\t(?:\.local|\.reg|\.shared|//).*\n)*", re.M)


def wait_at_entry(ptx: str) -> str:
    """This is done to the text, where LLVM can move nothing above it."""
    return _HEAD.sub(lambda head: head[0] + _WAIT, ptx, count=1)


def waits_at_entry(ptx: str) -> bool:
    head = _HEAD.search(ptx)
    return head is not None and ptx.startswith(_WAIT, head.end())
