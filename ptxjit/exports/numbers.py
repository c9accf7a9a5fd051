"""Public names: numbers."""

from ptxjit.types import (
    boolean as boolean,
    float32 as float32,
    float64 as float64,
    from_dtype as from_dtype,
    int8 as int8,
    int16 as int16,
    int32 as int32,
    int64 as int64,
    uint8 as uint8,
    uint16 as uint16,
    uint32 as uint32,
    uint64 as uint64,
    void as void,
)
