"""Imports the bulk of ptxjit with the garbage collector paused.

Importing makes many objects that live for good, and the collector would go over each of them three
times as they aged.
"""

import gc

_FROZEN_BY_PYTHON = 1000  # At most. More are the program's own, which must stay frozen.

_was_enabled = gc.isenabled()
gc.disable()
try:
    import ptxjit.compat
    import ptxjit.runtime.jit  # noqa: F401

    if _was_enabled and gc.get_freeze_count() < _FROZEN_BY_PYTHON:
        gc.freeze()
        gc.unfreeze()  # All is now in the oldest generation.
finally:
    if _was_enabled:
        gc.enable()
