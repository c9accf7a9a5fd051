"""ptxjit: Python functions as NVIDIA GPU kernels, which also run with no GPU.

Every public name is here, spelt as in `numba.cuda`.
"""

import typing as _typing

from ptxjit.exports.arrays import *  # noqa: F403
from ptxjit.exports.data import *  # noqa: F403
from ptxjit.exports.dispatch import *  # noqa: F403
from ptxjit.exports.language import *  # noqa: F403
from ptxjit.exports.library import *  # noqa: F403
from ptxjit.exports.numbers import *  # noqa: F403
from ptxjit.exports.streams import *  # noqa: F403
from ptxjit.exports.threads import *  # noqa: F403

if _typing.TYPE_CHECKING:
    from ptxjit.lazy import *  # noqa: F403
else:
    from ptxjit.lazy import load as __getattr__, names as __dir__  # noqa: F401

__version__ = "0.1.0"
