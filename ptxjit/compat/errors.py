"""Numba's names for our exceptions, and its warnings, which we never give."""

from ptxjit.errors import (
    CompileError,
    CudaError,
    KernelError,
    SetupError,
    TypingError as TypingError,
    UnsupportedError as UnsupportedError,
)

NumbaError = LoweringError = NvvmError = CompileError
NumbaTypeError = TypingError
CudaAPIError = CudaDriverError = CudaRuntimeError = LinkerError = CudaError
CudaSupportError = NvvmSupportError = CCSupportError = SetupError
KernelRuntimeError = KernelError


class NumbaWarning(Warning):
    pass


class NumbaPerformanceWarning(NumbaWarning):
    pass


class NumbaDeprecationWarning(NumbaWarning, DeprecationWarning):
    pass


class NumbaPendingDeprecationWarning(NumbaWarning, PendingDeprecationWarning):
    pass


class NumbaTypeSafetyWarning(NumbaWarning):
    pass


class NumbaExperimentalFeatureWarning(NumbaWarning):
    pass
