"""Times work on the GPU's default stream with events. Needs CuPy."""

import statistics

import cupy

import ptxjit

_ROUNDS_IF_SLOW = 3  # For a contender whose single launch outlasts a round.


def milliseconds(launch, repeats):
    start, end = cupy.cuda.Event(), cupy.cuda.Event()
    if repeats > 1:
        launch()  # Keeps the GPU busy while the first timed launch is prepared.
    device = ptxjit.get_current_device()
    direction = device.direction
    device.overlap[1] = False  # These are times of kernels, and a rival's launches do not overlap.
    start.record()
    for _ in range(repeats):
        direction[0] = -1  # Or a launch would start on what its repeat has left in the cache.
        launch()
    end.record()
    end.synchronize()
    return cupy.cuda.get_elapsed_time(start, end) / repeats


def median_times(launchers, rounds=7, round_milliseconds=15):
    """The milliseconds of each launcher, by its name.

    Rounds alternate between the contenders, so that a drifting clock favours none.
    """
    repeats = {}
    for name, launch in launchers.items():
        launch()  # A second launch may still set things up.
        ptxjit.wait_for_compiles()
        launch()
        estimate = milliseconds(launch, 1)
        is_slow = estimate > round_milliseconds
        repeats[name] = 1 if is_slow else max(2, int(round_milliseconds / estimate))
    times = {name: [] for name in launchers}
    for index in range(rounds):
        for name, launch in launchers.items():
            if repeats[name] > 1 or index < _ROUNDS_IF_SLOW:
                times[name].append(milliseconds(launch, repeats[name]))
    return {name: statistics.median(each) for name, each in times.items()}
