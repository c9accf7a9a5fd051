"""Public names: arrays."""

from ptxjit.intrinsics import shared as shared
