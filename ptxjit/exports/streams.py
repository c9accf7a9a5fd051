"""Public names: streams."""

from ptxjit.errors import CaptureError as CaptureError
from ptxjit.runtime.backend import (
    backend_name as backend_name,
    get_current_device as get_current_device,
    gpus as gpus,
    is_available as is_available,
    list_devices as list_devices,
    select_device as select_device,
)
from ptxjit.runtime.contexts import (
    Context as Context,
    close as close,
    current_context as current_context,
    detect as detect,
)
from ptxjit.runtime.device import Device as Device
from ptxjit.runtime.events import (
    Event as Event,
    event as event,
    event_elapsed_time as event_elapsed_time,
)
from ptxjit.runtime.graphs import Graph as Graph, capture as capture
from ptxjit.runtime.outside.modules import (
    Module as Module,
    ModuleKernel as ModuleKernel,
    load_module as load_module,
)
from ptxjit.runtime.streams import (
    Stream as Stream,
    default_stream as default_stream,
    external_stream as external_stream,
    legacy_default_stream as legacy_default_stream,
    per_thread_default_stream as per_thread_default_stream,
    stream as stream,
    synchronize as synchronize,
)
