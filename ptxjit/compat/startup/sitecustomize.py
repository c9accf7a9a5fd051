"""Carries `ptxjit.compat.install()` into a child process, which finds this on its PYTHONPATH.

The child may be any Python, for any purpose, so nothing happens until it imports `numba`.
"""

import importlib
import os
import sys


class _Trigger:
    def find_spec(self, name, path=None, target=None):
        if name != "numba":
            return None
        # It acts once. Python is walking the list of finders, so it stays there.
        self.find_spec = lambda *args: None
        try:
            from ptxjit.compat import importer
        except ImportError:
            return None
        importer.install()
        return importer.FINDER.find_spec(name, path)


sys.meta_path.insert(0, _Trigger())

# This file hides any other `sitecustomize`, which must run too.
_here = os.path.dirname(os.path.abspath(__file__))
sys.path[:] = [folder for folder in sys.path if os.path.abspath(folder) != _here]
_ours = sys.modules.pop("sitecustomize")
try:
    importlib.import_module("sitecustomize")
except ModuleNotFoundError as error:
    if error.name != "sitecustomize":
        raise
finally:
    sys.modules.setdefault("sitecustomize", _ours)
