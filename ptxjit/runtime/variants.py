"""Decides which facts of a launch are worth a variant, and keeps the number of variants small."""

from __future__ import annotations

from collections.abc import Sequence

from ptxjit.frontend.facts import NO_FACTS, Bound, Facts, Launch
from ptxjit.frontend.ir.nodes import Function
from ptxjit.lowering.target import Target
from ptxjit.options import Options

MAX_VARIANTS = 8


def choose_facts(
    typed: Function, options: Options, target: Target, launch: Launch, earlier: Sequence[Facts]
) -> Facts:
    """The facts for a launch that none of the `earlier` variants takes. They hold for it."""
    if not (options.specialize and options.opt) or len(earlier) >= MAX_VARIANTS - 1:
        return NO_FACTS
    if target.name == "cpu":
        return NO_FACTS
    aligned = [Bound(at, multiple=16) for at in launch.spans if launch.words[at] % 16 == 0]
    return Facts(tuple(aligned), disjoint=launch.is_disjoint(), block=launch.block)
