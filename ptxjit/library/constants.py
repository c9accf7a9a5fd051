"""How a `Const` is passed: in its type, with nothing at run time."""

from ptxjit.intrinsics.const_argument import Const
from ptxjit.runtime.argument_kinds import Passed, Plain, passed_as
from ptxjit.types import Static

__all__ = ["Const"]


@passed_as.register(Const)
def _(value: Const, weak_floats: bool) -> Passed:
    return Plain(Static(value))
