"""Lists a kernel's variants that have repaid their compiles, for later runs to load unasked."""

from __future__ import annotations

import json
from contextlib import suppress

from ptxjit import store
from ptxjit.ir.facts import Facts, Hardware
from ptxjit.lowering.common.target import Target
from ptxjit.options import Options
from ptxjit.runtime.cache.encoding import decode, encode
from ptxjit.runtime.cache.outlines import Typed
from ptxjit.runtime.cache.serialisation import NoStableText, settings_text

_MOST = 8


class Favourites:
    """`facts` has those of each variant, the newest first."""

    def __init__(self, typed: Typed, target: Target, hardware: Hardware, options: Options) -> None:
        self.facts: list[Facts] = []
        self._key = None
        if options.cache and store.enabled() and (digest := typed.digest) is not None:
            self._key = f"favourites {digest} {settings_text(target, options)} {hardware!r}"
            self.facts = decode(json.loads(store.read(self._key) or '["list"]'), {})
        self.were_listed = bool(self.facts)  # By an earlier run.

    @property
    def are_kept(self) -> bool:
        return self._key is not None

    def pass_over(self, facts: Facts) -> None:
        """Leave out a variant that has gone out of use."""
        self.facts = [each for each in self.facts if each != facts]

    def add(self, facts: Facts) -> None:
        if self._key is not None and facts not in self.facts:
            self.facts = [facts, *self.facts][:_MOST]
            with suppress(NoStableText):
                store.write(self._key, json.dumps(encode(self.facts)).encode())
