"""The stub: `kernel[...]` and the call that follows, as functions of CPython's C API.

This is written in the kernel language and compiled for the host, once for all kernels. An object
is its address. A helper that gives up returns False or 0, with or without an exception set.
"""

# mypy: disable-error-code="no-untyped-def, no-untyped-call, arg-type"

from ptxjit.intrinsics.grid import MAX_BLOCK, MAX_GRID
from ptxjit.intrinsics.native import call_address, memory_at, stack_words
from ptxjit.ir.geometry import resized
from ptxjit.runtime.devices.launch_shape import CONFIGURATION, MAX_THREADS_PER_BLOCK
from ptxjit.runtime.dispatch.meters import BYTES_PER_THREAD, LEAST_WEIGHT, MOST_BLOCKS, MOST_BYTES
from ptxjit.runtime.fast.tables import (
    Action,
    Choice,
    Env,
    Guard,
    Launcher,
    Pair,
    Plan,
    Record,
    Resize,
    Scratch,
    Shape,
    Step,
    Watch,
)
from ptxjit.types import float32, float64, int32, int64

# CPython's objects. Each has its class at the end of the header, and then its own fields.
_HEADER = object.__basicsize__
_TUPLE_ITEMS = tuple.__basicsize__
_BYTES_DATA = bytes.__basicsize__ - 1
_VECTORCALL_COUNT = 2**63 - 1  # The top bit is a flag.

_STEP, _WATCH, _PAIR, _CHOICE, _GUARD = map(len, (Step, Watch, Pair, Choice, Guard))
_RESIZE, _SCRATCH_LINES, _SHAPE_WORDS = map(len, (Resize, Scratch, Shape))
_ANY_LENGTH = 2**31
_CONFIGURATION_WORDS = CONFIGURATION.size // 8


def subscript(owner, args, count, keywords):
    """`Kernel.__getitem__`"""
    table = _fields(owner)[Launcher.TABLE]
    env = _words(table)
    if count == 2 and not keywords:
        kernel, configuration = _words(args)[0], _words(args)[1]
        memory = stack_words(_SHAPE_WORDS)
        if _plans(env, kernel) and _read_shape(env, configuration, _words(memory), memory):
            launcher = call_address(env[Env.PyType_GenericAlloc], env[Env.NATIVE_LAUNCHER], 0)
            if launcher:
                fields = _fields(launcher)
                fields[Launcher.KERNEL] = _hold(env, kernel)
                fields[Launcher.CONFIGURATION] = _hold(env, configuration)
                fields[Launcher.VECTORCALL], fields[Launcher.TABLE] = env[Env.CALL], table
            return launcher
    return _decline(env, env[Env.PLAIN_SUBSCRIPT], args, count, keywords)


def call(owner, args, count, keywords):
    """The call of a launcher that `subscript` made, and `Launcher.__call__` for the others."""
    env, launcher, count = _words(_fields(owner)[Launcher.TABLE]), owner, count & _VECTORCALL_COUNT
    if not _fields(owner)[Launcher.VECTORCALL]:
        if not count or not _is_a(env, _words(args)[0], env[Env.LAUNCHER]):
            return _decline(env, env[Env.PLAIN_CALL], args, count, keywords)
        launcher, args, count = _words(args)[0], args + 8, count - 1
    result = 0
    if not keywords and (plans := _plans(env, _fields(launcher)[Launcher.KERNEL])):
        _hold(env, plans)  # Python code may run below, and another thread replace them meanwhile.
        for index in range(_length(plans)):
            plan = _contents(_items(_items(plans)[index])[0])
            if plan[Plan.GIVEN] == count:
                result = _try_plan(env, plan, _fields(launcher), _words(args))
                if result or call_address(env[Env.PyErr_Occurred]):
                    break
        _drop(env, plans)
    if result or call_address(env[Env.PyErr_Occurred]):
        return result
    if method := call_address(env[Env.PyMethod_New], env[Env.PLAIN_CALL], launcher):
        result = _decline(env, method, args, count, keywords)
        _drop(env, method)
    return result


def launch_in_python(configuration, target, pointers, extra):
    """Stands where cuLaunchKernelEx does, for a back end whose launch is a Python function.

    `target` leads to the stub's table and that function. Unlike a ctypes callback, this leaves an
    exception set for the caller, so that Ctrl-C is never lost.
    """
    env = _words(_words(target)[0])
    state = call_address(env[Env.PyGILState_Ensure])
    result = 0
    given = call_address(env[Env.PyBytes_FromStringAndSize], 0, 16)
    if given:
        _contents(given)[0], _contents(given)[1] = configuration, pointers
        result = call_address(env[Env.PyObject_CallOneArg], _words(target)[1], given)
        _drop(env, given)
        _drop(env, result)
    call_address(env[Env.PyGILState_Release], state)
    return int64(not result)


def _decline(env, plain, args, count, keywords):
    return call_address(env[Env.PyObject_Vectorcall], plain, args, count, keywords)


def _dispatcher(env, kernel):
    """The kernel's, borrowed."""
    is_kernel = kernel and _is_a(env, kernel, env[Env.KERNEL])
    found = _slot(env, kernel, Env.dispatcher) if is_kernel else 0
    return found if found and _class(found) == env[Env.DISPATCHER] else 0


def _plans(env, kernel):
    """The kernel's tuple of plans, borrowed. A device function has none."""
    dispatcher = _dispatcher(env, kernel)
    plans = _slot(env, dispatcher, Env.plans) if dispatcher else 0
    return plans if plans and _class(plans) == env[Env.TUPLE] else 0


def _try_plan(env, plan, launcher, given):
    width, steps = plan[Plan.WIDTH], _count(plan[Plan.STEPS])
    memory = stack_words(_SCRATCH_LINES * width)
    scratch = memory_at(memory, (_SCRATCH_LINES, width), int64)
    for index in range(steps):
        scratch[Scratch.OWNED, index] = 0
    result = 0
    configuration = launcher[Launcher.CONFIGURATION]
    if (
        _read_arguments(env, plan, given, scratch, memory)
        and _read_shape(env, configuration, _words(memory), memory)
        and _nothing_rebound(env, plan)
        and (chosen := _choose(plan, scratch, _words(memory)))
        and (left := _allowance_after(plan, _words(chosen), scratch)) >= 0
        and (stream := _stream(env, plan, configuration))
    ):
        choice = _words(chosen)
        _words(choice[Choice.METER])[0] = left
        if _launch(env, plan, choice, stream, scratch, memory):
            result = _remember(env, launcher[Launcher.KERNEL], choice, _words(memory), width)
        _drop(env, stream)
    for index in range(steps):
        _drop(env, scratch[Scratch.OWNED, index])
    return result


def _read_shape(env, configuration, shape, memory):
    """Accepts only what `LaunchShape.checked` does, and only ints and tuples of them."""
    if not configuration or _class(configuration) != env[Env.TUPLE]:
        return False
    count, parts = _length(configuration), _items(configuration)
    if not 2 <= count <= 4:
        return False
    for part in range(2):
        is_tuple = _class(parts[part]) == env[Env.TUPLE]
        axes = _length(parts[part]) if is_tuple else 1
        if not 1 <= axes <= 3:
            return False
        product = 1
        for axis in range(3):
            extent = 1
            if axis < axes:
                extent = _size(env, _items(parts[part])[axis] if is_tuple else parts[part], memory)
            if not 1 <= extent <= _along(axis, MAX_BLOCK if part else MAX_GRID):
                return False
            shape[Shape.GRID_X + 3 * part + axis] = extent
            product *= extent
        shape[Shape.BLOCKS + part] = product
    if count > 2 and not _is_default(env, parts[2]) and _class(parts[2]) != env[Env.STREAM]:
        return False
    shape[Shape.SHARED_BYTES] = _size(env, parts[3], memory) if count == 4 else 0
    return shape[Shape.THREADS] <= MAX_THREADS_PER_BLOCK and shape[Shape.SHARED_BYTES] >= 0


def _along(axis, dims):
    return dims[0] if axis == 0 else dims[1] if axis == 1 else dims[2]


def _size(env, value, memory):
    """-1 for anything but an int of 64 bits, Python's or NumPy's."""
    if _class(value) != env[Env.INT] and _class(value) != env[Env.NUMPY_INT]:
        return -1
    return call_address(env[Env.PyLong_AsLongLongAndOverflow], value, memory + 8 * Shape.SPARE)


def _is_default(env, stream):
    return stream == env[Env.NONE] or stream == env[Env.ZERO]


def _read_arguments(env, plan, given, scratch, memory):
    count, defaults = plan[Plan.GIVEN], plan[Plan.DEFAULTS]
    for index in range(count + _length(defaults)):
        value = given[index] if index < count else _items(defaults)[index - count]
        scratch[Scratch.OBJECTS, index] = value
    for index in range(_count(plan[Plan.WORDS])):
        scratch[Scratch.WORDS, index] = _row(plan[Plan.WORDS], index, 1)[0]
    for index in range(_count(plan[Plan.STEPS])):
        if not _take_step(env, _row(plan[Plan.STEPS], index, _STEP), scratch, memory):
            return False
    return True


def _take_step(env, step, scratch, memory):
    action, position = step[Step.ACTION], step[Step.POSITION]
    value = scratch[Scratch.OBJECTS, step[Step.SOURCE]]
    if action == Action.SAME:
        return value == step[Step.EXPECTED]
    if _class(value) != step[Step.CLASS]:
        return False
    if action == Action.INTEGER:
        overflow = memory + 8 * Shape.SPARE
        word = call_address(env[Env.PyLong_AsLongLongAndOverflow], value, overflow)
        scratch[Scratch.WORDS, position] = word
        return not memory_at(overflow, 1, int32)[0] and step[Step.LOW] <= word <= step[Step.HIGH]

    read = _slot(env, value, Env.launch_record) if action == Action.OUR_ARRAY else 0
    if not read:
        scratch[Scratch.OWNED, step[Step.SOURCE]] = read = _read_object(env, step, value)
    if not read or read == env[Env.NONE]:
        return False
    if action == Action.FLOAT64:
        scratch[Scratch.WORDS, position] = _words(read + _HEADER)[0]
    elif action == Action.FLOAT32:
        scratch[Scratch.WORDS, position] = 0
        low_half = memory_at(_address(memory, scratch, Scratch.WORDS, position), 1, float32)
        low_half[0] = memory_at(read + _HEADER, 1, float64)[0]
    elif action == Action.GROUP:
        if _length(read) != step[Step.COUNT]:
            return False
        for index in range(step[Step.COUNT]):
            scratch[Scratch.OBJECTS, position + index] = _items(read)[index]
    else:
        record, first = _contents(read), 0
        if action != Action.WORDS:
            if record[Record.KIND] != step[Step.EXPECTED]:
                return False
            scratch[Scratch.STARTS, position] = record[Record.POINTER] - record[Record.BELOW]
            scratch[Scratch.SIZES, position] = record[Record.SIZE]
            first = int64(Record.POINTER)
        for index in range(step[Step.COUNT]):
            scratch[Scratch.WORDS, position + index] = record[first + index]
    return True


def _read_object(env, step, value):
    """A new reference to the float, the tuple or the bytes that `value` comes to."""
    action = step[Step.ACTION]
    if action == Action.FLOAT32 or action == Action.FLOAT64:
        return call_address(env[Env.PyNumber_Float], value)
    if not step[Step.READER]:
        return _hold(env, value)
    return call_address(env[Env.PyObject_CallOneArg], step[Step.READER], value)


def _nothing_rebound(env, plan):
    for index in range(_count(plan[Plan.WATCHES])):
        watch = _row(plan[Plan.WATCHES], index, _WATCH)
        if watch[Watch.IS_ITEM]:
            get = env[Env.PyDict_GetItemWithError]  # No name can make it fail.
            now = call_address(get, watch[Watch.HOLDER], watch[Watch.NAME])
        else:
            now = call_address(env[Env.PyObject_GetAttr], watch[Watch.HOLDER], watch[Watch.NAME])
            _drop(env, now)
            if not now:
                if not int32(call_address(env[Env.PyErr_ExceptionMatches], env[Env.EXCEPTION])):
                    return False
                call_address(env[Env.PyErr_Clear])
        if now != watch[Watch.VALUE]:
            # Another object may still compile alike, which is for the snapshot to say.
            name = call_address(env[Env.PyObject_CallOneArg], env[Env.REBOUND], plan[Plan.SNAPSHOT])
            _drop(env, name)
            return name == env[Env.NONE]
    return True


def _choose(plan, scratch, flat):
    """The address of the first choice whose guards hold, if the launch is within its limits."""
    flat[Shape.DISJOINT] = 1
    for index in range(_count(plan[Plan.PAIRS])):
        pair = _row(plan[Plan.PAIRS], index, _PAIR)
        start, end = _span(scratch, pair[Pair.WRITTEN])
        other_start, other_end = _span(scratch, pair[Pair.OTHER])
        if max(start, other_start) < min(end, other_end):
            flat[Shape.DISJOINT] = 0
    for index in range(_count(plan[Plan.CHOICES])):
        choice = _row(plan[Plan.CHOICES], index, _CHOICE)
        if _guards_hold(choice[Choice.GUARDS], flat):
            fits = (
                flat[Shape.THREADS] <= choice[Choice.MAX_THREADS]
                and flat[Shape.SHARED_BYTES] <= choice[Choice.MAX_SHARED_BYTES]
            )
            return _row_address(plan[Plan.CHOICES], index, _CHOICE) if fits else 0
    return 0


def _allowance_after(plan, choice, scratch):
    """Negative if the launch is due for a review, which the plain path makes."""
    nbytes = 0
    for index in range(_count(plan[Plan.ARRAYS])):
        nbytes += min(scratch[Scratch.SIZES, _row(plan[Plan.ARRAYS], index, 1)[0]], MOST_BYTES)
    blocks = min(scratch[Scratch.SHAPE, Shape.BLOCKS], MOST_BLOCKS)
    threads = blocks * scratch[Scratch.SHAPE, Shape.THREADS]
    meter = _words(choice[Choice.METER])
    if threads > meter[1]:
        return -1
    return meter[0] - (LEAST_WEIGHT + threads + nbytes // BYTES_PER_THREAD)


def _span(scratch, position):
    start = scratch[Scratch.STARTS, position]
    return start, start + scratch[Scratch.SIZES, position]


def _guards_hold(guards, flat):
    for index in range(_count(guards)):
        guard = _row(guards, index, _GUARD)
        word = flat[guard[Guard.INDEX]]
        if not guard[Guard.LOW] <= word <= guard[Guard.HIGH] or word & guard[Guard.MASK]:
            return False
    return True


def _stream(env, plan, configuration):
    """A new reference to the stream to launch on."""
    # The thread has no default stream while launches need Python, as they do during a capture.
    stream = call_address(env[Env.PyObject_GetAttr], env[Env.THREAD_LOCAL], env[Env.STREAM_NAME])
    _drop(env, stream)  # The thread still has it.
    if not stream or _class(stream) != env[Env.STREAM]:
        return 0
    named = _length(configuration) > 2 and not _is_default(env, _items(configuration)[2])
    if named:
        stream = _items(configuration)[2]
    if (
        _slot(env, stream, Env.direct) != env[Env.TRUE]
        or _slot(env, stream, Env.device) != plan[Plan.DEVICE]
    ):
        return 0
    if not plan[Plan.LIBRARY_STREAM]:
        return _hold(env, stream)
    theirs = call_address(
        env[Env.PyObject_CallOneArg], plan[Plan.LIBRARY_STREAM], plan[Plan.DEVICE]
    )
    if not theirs or _class(theirs) != env[Env.STREAM] or (named and theirs != stream):
        _drop(env, theirs)
        return 0
    return theirs


def _launch(env, plan, choice, stream, scratch, memory):
    shape, spare = _words(memory), memory + 8 * Shape.SPARE
    count = _count(plan[Plan.WORDS])
    rules, direction = choice[Choice.GEOMETRY], _words(plan[Plan.DIRECTION])
    direction[0] = -direction[0] if choice[Choice.IS_REVERSIBLE] else 1
    if rules:
        for axis in range(3):
            scratch[Scratch.WORDS, count + axis] = shape[Shape.GRID_X + axis]
        scratch[Scratch.WORDS, count + 2] *= direction[0]
        count += 3

    def size(which):
        if not rules:
            return shape[which]
        rule = _row(rules, which - Shape.GRID_X, _RESIZE)
        divisor, replacement = rule[Resize.DIVISOR], rule[Resize.REPLACEMENT]
        return resized(shape[which], divisor, replacement, rule[Resize.ADDITION])

    if choice[Choice.REPORTS]:
        mailbox = call_address(env[Env.PyObject_CallOneArg], env[Env.MAILBOX_OF], stream)
        if not mailbox:
            return False
        scratch[Scratch.WORDS, count] = _size(env, mailbox, memory)
        scratch[Scratch.WORDS, count + 1] = choice[Choice.TOKEN]
        count += 2
        _drop(env, mailbox)
    for index in range(count):
        scratch[Scratch.POINTERS, index] = _address(memory, scratch, Scratch.WORDS, index)
    handle = _slot(env, stream, Env.handle)
    if not handle or (handle := _size(env, handle, memory)) < 0:
        return False
    # Another library may have made its own context current.
    if plan[Plan.GET_CONTEXT] and (
        int32(call_address(plan[Plan.GET_CONTEXT], spare))
        or shape[Shape.SPARE] != plan[Plan.CONTEXT]
    ):
        return False
    # Another library's graph will need the module, which only the plain path can keep loaded.
    if handle and plan[Plan.IS_CAPTURING]:
        shape[Shape.SPARE] = 0
        if int32(call_address(plan[Plan.IS_CAPTURING], handle, spare)) or shape[Shape.SPARE]:
            return False
    pointers = _address(memory, scratch, Scratch.POINTERS, 0) if count else 0
    configuration = stack_words(_CONFIGURATION_WORDS)
    for which in range(Shape.SHARED_BYTES + 1):
        memory_at(configuration, _ANY_LENGTH, int32)[which] = size(which)
    rest = _words(configuration + 8 * (_CONFIGURATION_WORDS - 3))
    rest[0], rest[1], rest[2] = handle, choice[Choice.ATTRIBUTE], choice[Choice.ATTRIBUTE] != 0
    _words(plan[Plan.LAST_STREAM])[0] = handle
    # A launch waits when the queue is full, perhaps for work that needs another Python thread.
    thread = call_address(env[Env.PyEval_SaveThread])
    status = call_address(
        choice[Choice.LAUNCH], configuration, choice[Choice.FUNCTION], pointers, 0
    )
    call_address(env[Env.PyEval_RestoreThread], thread)
    # A launch that the driver refuses does nothing, so the plain path can repeat and explain it.
    return not int32(status)


def _remember(env, kernel, choice, flat, width):
    copy = _words(choice[Choice.COPY])
    for index in range(Scratch.OBJECTS * width):
        copy[index] = flat[index]
    owner = choice[Choice.OWNER]
    dispatcher = _dispatcher(env, kernel)
    if dispatcher and (before := _slot(env, dispatcher, Env.last)) != owner:
        _words(dispatcher + env[Env.last])[0] = _hold(env, owner)
        _drop(env, before)
    return _hold(env, owner if env[Env.GIVES_CHOICE] else env[Env.NONE])


def _slot(env, holder, name):
    """A borrowed reference, or 0 if it is not set."""
    return _words(holder + env[name])[0]


def _is_a(env, value, cls):
    found = _class(value)
    return found == cls or int32(call_address(env[Env.PyType_IsSubtype], found, cls))


def _fields(launcher):
    return _words(launcher + _HEADER)


def _hold(env, value):
    call_address(env[Env.Py_IncRef], value)
    return value


def _drop(env, value):
    if value:
        call_address(env[Env.Py_DecRef], value)


def _words(address):
    return memory_at(address, _ANY_LENGTH, int64)


def _class(value):
    return _words(value + _HEADER - 8)[0]


def _length(sequence):
    return _words(sequence + _HEADER)[0]


def _items(sequence):
    return _words(sequence + _TUPLE_ITEMS)


def _contents(data):
    return _words(data + _BYTES_DATA)


def _count(rows):
    return _words(rows)[0]


def _row_address(rows, index, length):
    return rows + 8 * (1 + index * length)


def _row(rows, index, length):
    return _words(_row_address(rows, index, length))


def _address(memory, scratch, line, index):
    return memory + 8 * (line * scratch.shape[1] + index)
