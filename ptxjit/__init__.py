"""ptxjit: Python functions as NVIDIA GPU kernels, which also run with no GPU.

Every public name is here, spelt as in `numba.cuda`.
"""

from ptxjit.exports.arrays import *  # noqa: F403
from ptxjit.exports.data import *  # noqa: F403
from ptxjit.exports.dispatch import *  # noqa: F403
from ptxjit.exports.language import *  # noqa: F403
from ptxjit.exports.library import *  # noqa: F403
from ptxjit.exports.numbers import *  # noqa: F403
from ptxjit.exports.streams import *  # noqa: F403
from ptxjit.exports.threads import *  # noqa: F403

__version__ = "0.1.0"
