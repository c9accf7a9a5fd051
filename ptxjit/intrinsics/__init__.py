"""All that a kernel may call, operators included. Importing this fills the table of overloads."""

from ptxjit.intrinsics import (  # noqa: F401
    arithmetic,
    array_attributes,
    atomic,
    barriers,
    casts,
    comparison,
    constants,
    exceptions,
    grid,
    indexing,
    maths,
    objects,
    powers,
    ranges,
    shared,
    tuples,
)
