"""Times copies between NumPy arrays and the device, beside numba-cuda's in the same run.

    python benchmarks/transfers.py

Needs a GPU and numba-cuda.
"""

import numpy as np
from host import duration, medians

import ptxjit

SMALL, MEDIUM, LARGE = 1 << 10, 1 << 20, 1 << 26  # Elements of float32.


def copies(cuda, size):
    """Each kind of copy, as a function, in the library `cuda`."""
    host = np.arange(size, dtype=np.float32)
    device, pinned = cuda.to_device(host), cuda.pinned_array(size, np.float32)
    pinned[:] = host
    kinds = {
        "`to_device(a)`": lambda: cuda.to_device(host),
        "`d.copy_to_host()`": device.copy_to_host,
        "`d.copy_to_host(a)`": lambda: device.copy_to_host(host),
    }
    if size == LARGE:
        kinds["`d.copy_to_device(pinned)`"] = lambda: device.copy_to_device(pinned)
        kinds["`d.copy_to_host(pinned)`"] = lambda: device.copy_to_host(pinned)
    assert np.array_equal(device.copy_to_host(), host)
    return kinds


def repeated(function):
    def loop(times):
        for _ in range(times):
            function()

    return loop


def main():
    np.row_stack = np.vstack  # numba-cuda uses it, and NumPy 2.5 has dropped it.
    from numba import cuda as numba_cuda

    print("| Copy | Size | ptxjit | GB/s | numba-cuda | Ratio |")
    print("| --- | ---: | ---: | ---: | ---: | ---: |")
    for size, label, times in (SMALL, "4 KiB", 200), (MEDIUM, "4 MiB", 20), (LARGE, "256 MiB", 1):
        ours, theirs = copies(ptxjit, size), copies(numba_cuda, size)
        for name in ours:
            seconds, reference = medians([repeated(ours[name]), repeated(theirs[name])], times, 7)
            rate, ratio = f"{4e-9 * size / seconds:.1f}", f"{seconds / reference:.2f}"
            cells = name, label, duration(seconds), rate, duration(reference), ratio
            print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
