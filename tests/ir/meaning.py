"""Runs IR on the CPU back end, checking on the way each range and alignment that it claims."""

from dataclasses import dataclass

import numpy as np

from ptxjit.compiler import lower_function
from ptxjit.ir import ops, tiles
from ptxjit.ir.builder import Builder
from ptxjit.ir.facts import LaunchValues
from ptxjit.lowering.cpu.target import CpuTarget
from ptxjit.options import Options
from ptxjit.passes.running import run_passes
from ptxjit.passes.scalar.assumptions import assume_architecture
from ptxjit.passes.scalar.simplify import simplify
from ptxjit.passes.tiles.lower import tile_passes
from ptxjit.passes.tiles.team import BUFFER
from ptxjit.runtime.cpu.device import CpuDevice
from ptxjit.runtime.cpu.launches import aligned_bytes
from ptxjit.runtime.cpu.program import CpuProgram
from ptxjit.runtime.devices.launch_shape import LaunchShape
from ptxjit.runtime.memory.layouts import byte_span
from ptxjit.runtime.queueing import mailbox
from ptxjit.scalars import scalar_words
from ptxjit.types import NUMBERS, Array, Struct, uint64

_MARGIN = 4096  # Bytes on each side of an array, in which a stray store shows.
_UNTOUCHED = 0x5A
_DTYPES = {name: each.dtype.type for name, each in NUMBERS.items() if not each.weak}


class Run:
    """A launch with fresh arrays, from text such as `kernel[2, 32](random(64), zeros(64), 3)`.

    The public methods make the arrays. NumPy's dtypes are there by name, and `x := zeros(8)` lets
    one array be passed twice.
    """

    def __init__(self, text):
        self.text = text
        call, _, self.expected_error = text.partition(" raises ")
        self._generator = np.random.default_rng(0)
        self._buffers, self._unordered = [], []
        makers = {each: getattr(self, each) for each in "array zeros random integers".split()}
        eval(call, {"kernel": self, "np": np, "unordered": self.unordered, **makers, **_DTYPES})

    def __getitem__(self, configuration):
        self.shape = LaunchShape.checked(*configuration[:2], *configuration[3:])
        return lambda *args: setattr(self, "args", args)

    def array(self, values, dtype=None):
        values = np.asarray(values, dtype)
        buffer = aligned_bytes(values.nbytes + 2 * _MARGIN)[: values.nbytes + 2 * _MARGIN]
        buffer[:] = _UNTOUCHED
        self._buffers.append(buffer)
        array = buffer[_MARGIN:-_MARGIN].view(values.dtype).reshape(values.shape)
        array[...] = values
        return array

    def zeros(self, shape, dtype=np.float32):
        return self.array(np.zeros(shape, dtype))

    def random(self, shape, dtype=np.float32):
        """From -1 to 1, so that a sum in another order rounds differently."""
        return self.array(self._generator.uniform(-1, 1, shape), dtype)

    def integers(self, shape, dtype=np.int64, low=0, high=100):
        """Whole numbers, whose sum is the same in any order even as floats."""
        return self.array(self._generator.integers(low, high, shape), dtype)

    def unordered(self, array):
        """For an output whose order is that of some atomics. It is sorted after the run."""
        self._unordered.append(array)
        return array

    def values(self, types, written=()):
        """What `Facts` are chosen for, and checked against."""
        words, spans = [], {}
        for value, type in _flattened(self.args, types):
            if isinstance(type, Array):
                _check_array(value, type)
                address = value.ctypes.data
                spans[len(words)] = byte_span(address, value.shape, value.strides, value.itemsize)
                leaves = (address, *value.shape, *value.strides)[: len(type.leaves)]
                words += map(uint64.wrap, leaves)
            elif type.leaves:
                words += scalar_words(f"word {len(words)}", value, type)
        return LaunchValues(words, self.shape.grid, self.shape.block, spans, written)

    def memory(self):
        for array in self._unordered:
            array.sort(axis=-1)
        for buffer in self._buffers:
            margins = np.concatenate([buffer[:_MARGIN], buffer[-_MARGIN:]])
            assert (margins == _UNTOUCHED).all(), f"{self.text} writes outside an array"
        return [buffer[_MARGIN:-_MARGIN].tobytes() for buffer in self._buffers]


def _flattened(values, types):
    assert len(values) == len(types), f"the kernel takes {types}, but has {len(values)} arguments"
    for value, type in zip(values, types, strict=True):
        yield from _flattened(value, type.members) if isinstance(type, Struct) else [(value, type)]


def _check_array(value, type):
    fits = value.dtype == type.element.dtype and value.ndim == type.ndim
    assert fits, f"the kernel takes {type}, but is given {value.dtype} of shape {value.shape}"
    assert type.layout == "A" or value.flags[type.layout], f"an array is not laid out as {type}"


class FalseClaim(Exception):
    """The IR says of a value what is not so."""


@dataclass
class Outcome:
    memory: list[bytes]
    error: str  # The name of what the kernel raised, if anything.


class Program:
    """Takes `kernel` over. `names` are those of its values."""

    def __init__(self, kernel, names):
        if any(node.op is ops.ARCHITECTURE for node in kernel.nodes()):
            assume_architecture(kernel, 0)
            simplify(kernel)
        if any(node.op in tiles.OPS or node.op is BUFFER for node in kernel.nodes()):
            assume_architecture(kernel, 0)
            run_passes(kernel, *tile_passes())
        _check_claims(kernel, names)
        self._kernel = kernel
        self._compiled = lower_function(kernel, kernel, CpuTarget(), Options(), kernel.facts)
        self._program = CpuProgram(self._compiled)
        self._token = mailbox.register(self._compiled)

    def run(self, text):
        run, kernel = Run(text), self._kernel
        if kernel.geometry.takes_grid:
            run.args += run.shape.grid
        values = run.values(kernel.signature.args, self._compiled.effects.written)
        assert kernel.facts.hold(values), f"the kernel's facts do not hold for {text}"
        box, initial = mailbox.Mailbox(CpuDevice()), run.memory()
        shape = run.shape.resized(kernel.geometry)
        self._program.launch(shape, values.words, 0, box.address, self._token)
        error = box.take()
        assert not isinstance(error, FalseClaim), f"in {text}: {error}"
        raised = "" if error is None else type(error).__name__
        assert raised == run.expected_error, f"{text} gives {error!r}"
        # Which threads had run by the time of a failure is not defined.
        memory = [] if raised else run.memory()
        return Outcome(memory, raised), memory != initial


def _check_claims(kernel, names):
    def require(build, condition, value, claim):
        failure = ops.Failure(FalseClaim, (claim, ", but has ", 0), ops.Level.ALWAYS, build.span)
        build.op(ops.CHECK, None, condition, value, attr=failure)

    def check_range(build, node):
        if node.range is not None:
            (low, high), node.range = node.range, None  # Or the tests would be folded away.
            claim = f"{names.get(node)} claims to be in [{low}, {high}]"
            above = build.compare(node, ">=", max(low, node.type.min))
            below = build.compare(node, "<=", min(high, node.type.max))
            require(build, build.binary(ops.AND, above, below), node, claim)

    def check_alignment(build, node):
        if node.op in (ops.LOAD, ops.STORE):
            alignment = ops.access(node).alignment
            address = build.op(ops.BITCAST, uint64, node.args[0])
            excess = build.binary(ops.AND, address, alignment - 1)
            claim = f"a {node.op} claims no remainder modulo {alignment}"
            require(build, build.compare(excess, "==", 0), excess, claim)

    for block in kernel.blocks():
        nodes, block.nodes = block.nodes, []
        build = Builder(block)
        for param in block.params:
            build.span = param.span
            check_range(build, param)
        for node in nodes:
            build.span = node.span
            check_alignment(build, node)
            block.nodes.append(node)
            check_range(build, node)
