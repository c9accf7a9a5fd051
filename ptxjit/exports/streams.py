"""Public names: streams."""

from ptxjit.runtime.backend import (
    backend_name as backend_name,
    get_current_device as get_current_device,
    is_available as is_available,
)
from ptxjit.runtime.streams import (
    Stream as Stream,
    default_stream as default_stream,
    stream as stream,
    synchronize as synchronize,
)
