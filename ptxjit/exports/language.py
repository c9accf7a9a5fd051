"""Public names: language."""

from ptxjit.errors import (
    ArgumentError as ArgumentError,
    CompileError as CompileError,
    DriverError as DriverError,
    InternalError as InternalError,
    InvalidValueError as InvalidValueError,
    KernelError as KernelError,
    LaunchError as LaunchError,
    OutOfMemoryError as OutOfMemoryError,
    PtxjitError as PtxjitError,
    PtxjitWarning as PtxjitWarning,
    SetupError as SetupError,
    TypingError as TypingError,
    UnsupportedError as UnsupportedError,
)
from ptxjit.intrinsics.iterators import unroll as unroll
