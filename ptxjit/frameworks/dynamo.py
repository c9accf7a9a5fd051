"""Keeps `torch.compile` out of ptxjit's own code, so that a bare launch is one graph break.

Its tracer, Dynamo, follows every call and takes over every frame that it has not been told to skip.
It can be told only once it is imported, which may be long after ptxjit, so we watch for that.
"""

from __future__ import annotations

import importlib.util
import os
import sys
from collections.abc import Sequence
from contextlib import suppress
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

from ptxjit.runtime.launcher import ForAll, Launcher

_DYNAMO = "torch._dynamo"
# Nothing that these call is traced either. They are read now, before native code replaces one.
_LAUNCHES = [method.__code__ for cls in (Launcher, ForAll) for method in (cls.__call__, cls.spawn)]


def keep_out() -> None:
    """Tell Dynamo to skip ptxjit: now, or as soon as it is imported."""
    if _DYNAMO in sys.modules:
        _tell(sys.modules[_DYNAMO])
    else:
        sys.meta_path.insert(0, _Watcher())


def _tell(dynamo: Any) -> None:
    # PyTorch promises none of these names, and must work without them.
    with suppress(AttributeError):
        rules, package = dynamo.trace_rules, os.path.dirname(os.path.dirname(__file__))
        # A `torch_op` is called through `frameworks/`, and that call has to be traced.
        parts = set(os.listdir(package)) - {"frameworks"}
        rules.SKIP_DIRS.extend(os.path.join(package, part).replace(os.sep, "/") for part in parts)
        rules._recompile_re()
        frames = sys.modules["torch"]._C._dynamo.eval_frame
        skip = frames._FrameAction.SKIP
        for code in _LAUNCHES:
            frames.set_code_exec_strategy(code, frames._FrameExecStrategy(skip, skip))


class _Watcher:
    """An import finder that finds nothing of its own, and acts once Dynamo has loaded."""

    is_searching = False

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name != _DYNAMO or self.is_searching:
            return None
        self.is_searching = True
        try:
            spec = importlib.util.find_spec(name)
        finally:
            self.is_searching = False
        if spec is not None and spec.loader is not None:
            execute = spec.loader.exec_module

            def execute_and_tell(module: ModuleType) -> None:
                execute(module)
                if module.__name__ == _DYNAMO:  # A loader may serve other modules too.
                    _tell(module)

            spec.loader.exec_module = execute_and_tell  # type: ignore[method-assign]
        return spec
