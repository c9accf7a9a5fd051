"""Saves the examples' pictures, so that they need no plotting library."""

import struct
import zlib
from pathlib import Path

import numpy as np

# Black, through purple and orange, to pale yellow.
COLOURS = np.array([(0, 0, 0), (80, 20, 110), (190, 55, 85), (250, 140, 10), (255, 255, 190)])


def save_png(name, levels):
    """Write a 2-D array of levels from 0 to 1 in the current folder, and return the path."""
    stops = np.linspace(0, 1, len(COLOURS))
    pixels = np.dstack([np.interp(levels, stops, channel) for channel in COLOURS.T])
    height, width = levels.shape
    rows = b"".join(b"\0" + row.tobytes() for row in pixels.astype(np.uint8))  # 0: no filter.
    header = struct.pack(">IIBBBBB", width, height, 8, 2, 0, 0, 0)  # 8 bits each of R, G and B.
    path = Path(name).resolve()
    chunks = _chunk(b"IHDR", header) + _chunk(b"IDAT", zlib.compress(rows)) + _chunk(b"IEND", b"")
    path.write_bytes(b"\x89PNG\r\n\x1a\n" + chunks)
    return path


def _chunk(kind, data):
    return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))
