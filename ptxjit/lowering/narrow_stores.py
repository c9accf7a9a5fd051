"""Rewrites PTX so that no store is narrower than its register.

PTX says that such a store keeps the low bits, and LLVM relies on that. But where a float
instruction made the register, the assembler of CUDA 13.0, in drivers of the 580 series, converts
its value to an integer instead. An explicit `cvt` is right everywhere, and costs no instruction.
"""

from __future__ import annotations

import re

_STORE = re.compile(r"^\t(st\.\S*\.[bus](\d+) \t\[[^\]]*\], )(.*);$", re.MULTILINE)
_REGISTER = re.compile(r"%(rd|rs|r)\d+")
_BITS = {"rs": 16, "r": 32, "rd": 64}


def make_truncations_explicit(ptx: str) -> str:
    return _STORE.sub(_rewritten, ptx)


def _rewritten(store: re.Match[str]) -> str:
    bits = int(store[2])
    lines: list[str] = []

    def narrowed(register: re.Match[str]) -> str:
        width = _BITS[register[1]]
        if width <= bits:
            return register[0]
        name = f"%low{len(lines)}"
        lines.append(f".reg .b{bits} {name}; cvt.u{bits}.u{width} {name}, {register[0]};")
        return name

    values = _REGISTER.sub(narrowed, store[3])
    return f"\t{{ {' '.join(lines)}\n\t{store[1]}{values}; }}" if lines else store[0]
