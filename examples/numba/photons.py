"""Monte Carlo transport of photons through layers of tissue, written for numba.cuda.

    python photons.py                  # With Numba.
    python -m ptxjit run photons.py    # With ptxjit.

Each thread owns one photon, in an array of records, and one stream of random numbers. A launch
moves every live photon a few collisions on. Tallies are atomic, and so is the list of survivors.
"""

import argparse
import enum
import math
import time

import numba as nb
import numpy as np
from numba import cuda
from numba.cuda.cudadrv.devicearray import DeviceNDArray
from numba.cuda.cudadrv.driver import CudaAPIError
from numba.cuda.random import create_xoroshiro128p_states, xoroshiro128p_uniform_float64

cuda.config.CUDA_LOW_OCCUPANCY_WARNINGS = 0
cuda.config.CUDA_WARN_ON_IMPLICIT_COPY = 0

THREADS = 128
RINGS = 32
RING_WIDTH = 0.02
COLLISIONS_PER_LAUNCH = 25
FAINT = 0.01
ROULETTE = 10

# Each row is a layer: the depth of its floor, absorption, scattering and anisotropy.
SKIN = np.array([[0.02, 4.0, 90.0, 0.7], [0.15, 1.0, 60.0, 0.8], [0.30, 0.5, 30.0, 0.0]])
INK = np.array([[0.10, 3.0, 0.0, 0.0], [0.30, 2.0, 0.0, 0.0]])

PHOTON = np.dtype(
    [
        ("position", np.float64, (3,)),
        ("direction", np.float64, (3,)),
        ("weight", np.float64),
        ("layer", np.int32),
        ("collisions", np.uint32),
    ],
    align=True,
)


class Fate(enum.IntEnum):
    REFLECTED = 0
    TRANSMITTED = 1
    ABSORBED = 2
    ALIVE = 3


@nb.njit
def henyey_greenstein(anisotropy, draw):
    """The cosine of a scattering angle."""
    if anisotropy == 0:
        return 2 * draw - 1
    ratio = (1 - anisotropy**2) / (1 - anisotropy + 2 * anisotropy * draw)
    return (1 + anisotropy**2 - ratio**2) / (2 * anisotropy)


@cuda.jit(device=True)
def turn(direction, cosine, azimuth):
    sine = math.sqrt(max(0.0, 1 - cosine * cosine))
    x, y, z = direction
    a, b = sine * math.cos(azimuth), sine * math.sin(azimuth)
    # A basis around the old direction, with no special case at the poles.
    sign = math.copysign(1.0, z)
    scale = -1 / (sign + z)
    first = (1 + sign * x * x * scale, sign * x * y * scale, -sign * x)
    second = (x * y * scale, sign + y * y * scale, -y)
    for axis in range(3):
        direction[axis] = a * first[axis] + b * second[axis] + cosine * direction[axis]


@cuda.jit(nb.void(nb.from_dtype(PHOTON)[:], nb.int32[:]))
def emit(photons, live):
    i = cuda.grid(1)
    if i < photons.size:
        photon = photons[i]
        for axis in range(3):
            photon.position[axis] = 0
            photon.direction[axis] = axis == 2
        photon.weight = 1
        photon.layer = 0
        photon["collisions"] = 0
        live[i] = i


def make_transport(tissue):
    """A kernel with the layers of `tissue` in constant memory."""
    count = len(tissue)

    @cuda.jit(device=True)
    def fly(photon, layers, depth):
        """Move through an optical depth, and say what became of the photon."""
        while True:
            floor, absorption, scattering, _ = layers[photon.layer]
            ceiling = layers[photon.layer - 1, 0] if photon.layer else 0.0
            density, down = absorption + scattering, photon.direction[2]
            to_wall = math.inf
            if down != 0:
                to_wall = ((floor if down > 0 else ceiling) - photon.position[2]) / down
            distance = min(to_wall, depth / density)
            for axis in range(3):
                photon.position[axis] += distance * photon.direction[axis]
            if distance < to_wall:
                return Fate.ALIVE
            depth -= distance * density
            photon.layer += 1 if down > 0 else -1
            if photon.layer < 0:
                return Fate.REFLECTED
            if photon.layer == count:
                return Fate.TRANSMITTED

    @cuda.jit(device=True)
    def collide(photon, layers, states, index, deposits):
        _, absorption, scattering, anisotropy = layers[photon.layer]
        lost = photon.weight * absorption / (absorption + scattering)
        cuda.atomic.add(deposits, photon.layer, lost)
        photon.weight -= lost
        photon.collisions += 1
        if photon.weight < FAINT:
            if scattering == 0 or xoroshiro128p_uniform_float64(states, index) * ROULETTE > 1:
                return Fate.ABSORBED
            photon.weight *= ROULETTE
        cosine = henyey_greenstein(anisotropy, xoroshiro128p_uniform_float64(states, index))
        turn(photon.direction, cosine, 2 * math.pi * xoroshiro128p_uniform_float64(states, index))
        return Fate.ALIVE

    @cuda.jit
    def transport(photons, states, live, survivors, fates, absorbed, escaped):
        layers = cuda.const.array_like(tissue)
        deposits = cuda.shared.array(count, nb.float64)
        if cuda.threadIdx.x < count:
            deposits[cuda.threadIdx.x] = 0
        cuda.syncthreads()

        slot = cuda.grid(1)
        if slot < len(live):
            index = live[slot]
            photon = photons[index]
            fate = Fate.ALIVE
            for _ in range(COLLISIONS_PER_LAUNCH):
                depth = -math.log(1 - xoroshiro128p_uniform_float64(states, index))
                fate = fly(photon, layers, depth)
                if fate == Fate.ALIVE:
                    fate = collide(photon, layers, states, index, deposits)
                if fate != Fate.ALIVE:
                    break
            place = cuda.atomic.add(fates, fate.value, 1)
            if fate == Fate.ALIVE:
                survivors[place] = index
            elif fate != Fate.ABSORBED:
                radius = math.hypot(photon.position[0], photon.position[1])
                ring = min(int(radius / RING_WIDTH), RINGS - 1)
                cuda.atomic.add(escaped, (fate.value, ring), photon.weight)

        cuda.syncthreads()
        if cuda.threadIdx.x < count:
            cuda.atomic.add(absorbed, cuda.threadIdx.x, deposits[cuda.threadIdx.x])

    return transport


@cuda.jit
def collision_histogram(photons, histogram):
    """By the number of bits in each photon's count of collisions."""
    i = cuda.grid(1)
    if i < photons.size:
        cuda.atomic.add(histogram, 32 - cuda.clz(photons[i].collisions), 1)


def allocate(count):
    try:
        return cuda.device_array(count, dtype=PHOTON)
    except CudaAPIError as error:
        free, _ = cuda.current_context().get_memory_info()
        raise SystemExit(f"{count} photons do not fit in {free} bytes") from error


def simulate(tissue, count, seed):
    transport = make_transport(tissue)
    photons = allocate(count)
    assert isinstance(photons, DeviceNDArray)
    states = create_xoroshiro128p_states(count, seed=seed)
    live, survivors = (cuda.device_array(count, dtype=np.int32) for _ in range(2))
    fates = cuda.to_device(np.zeros(len(Fate), np.int32))
    absorbed = cuda.to_device(np.zeros(len(tissue)))
    escaped = cuda.to_device(np.zeros((2, RINGS)))
    emit.forall(count)(photons, live)

    alive = count
    while alive:
        blocks = (alive + THREADS - 1) // THREADS
        transport[blocks, THREADS](
            photons, states, live[:alive], survivors, fates, absorbed, escaped
        )
        alive = int(fates[int(Fate.ALIVE)])
        fates[int(Fate.ALIVE)] = 0
        live, survivors = survivors, live

    histogram = np.zeros(33, np.int64)
    collision_histogram.forall(count)(photons, histogram)
    results = {
        "fates": fates.copy_to_host(),
        "absorbed": absorbed.copy_to_host() / count,
        "escaped": escaped.copy_to_host() / count,
        "collisions": histogram,
    }
    del photons, states
    cuda.current_context().deallocations.clear()
    return results


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--small", action="store_true", help="a size that suits a CPU")
    parser.add_argument("--save", help="write the results to this .npz file")
    args = parser.parse_args()
    if not cuda.is_available():
        raise SystemExit("this needs a GPU, or PTXJIT_BACKEND=cpu")
    count = 5_000 if args.small else 500_000
    started = time.perf_counter()

    # With no scattering, the Beer-Lambert law gives the answer.
    ink = simulate(INK, count, seed=1)
    expected = math.exp(-np.dot(np.diff(INK[:, 0], prepend=0), INK[:, 1]))
    assert abs(ink["escaped"][Fate.TRANSMITTED].sum() - expected) < 2.5 / math.sqrt(count)

    skin = simulate(SKIN, count, seed=2)
    seconds = time.perf_counter() - started
    reflected, transmitted = skin["escaped"].sum(axis=1)
    assert skin["fates"].sum() == skin["collisions"].sum() == count
    # Roulette conserves energy on average.
    assert abs(reflected + transmitted + skin["absorbed"].sum() - 1) < 0.1 / math.sqrt(count)
    print(f"{reflected:.4f} is reflected and {transmitted:.4f} transmitted, {seconds:.3f} s")
    if args.save:
        np.savez(args.save, **skin)


if __name__ == "__main__":
    main()
