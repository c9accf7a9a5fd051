"""Your own types in a kernel: gravity between all pairs, with a class for vectors.

A named tuple lives in registers and its methods are inlined, so neither costs anything.
"""

import math
from typing import NamedTuple

import numpy as np

import ptxjit

SOFTENING = 0.01  # Keeps close encounters finite, and makes a body's pull on itself zero.


class Vector(NamedTuple):
    x: float
    y: float
    z: float

    def plus(self, other, times=1):
        return Vector(self.x + times * other.x, self.y + times * other.y, self.z + times * other.z)

    def squared(self):
        return self.x * self.x + self.y * self.y + self.z * self.z


class Bodies(NamedTuple):
    mass: ptxjit.DeviceArray
    position: ptxjit.DeviceArray
    velocity: ptxjit.DeviceArray


@ptxjit.jit
def kick(bodies, dt):
    i = ptxjit.grid(1)
    if i < bodies.mass.size:
        here = row(bodies.position, i)
        pull = Vector(0.0, 0.0, 0.0)
        for j, mass in enumerate(bodies.mass):
            gap = row(bodies.position, j).plus(here, -1)
            squared = gap.squared() + SOFTENING
            pull = pull.plus(gap, mass / (squared * math.sqrt(squared)))
        for axis, part in enumerate(pull):
            bodies.velocity[i, axis] += dt * part


@ptxjit.jit
def drift(bodies, dt):
    i = ptxjit.grid(1)
    if i < bodies.mass.size:
        for axis in range(3):
            bodies.position[i, axis] += dt * bodies.velocity[i, axis]


def row(array, i):
    return Vector(array[i, 0], array[i, 1], array[i, 2])


def energies(bodies):
    """The kinetic and the potential, by NumPy."""
    mass, position, velocity = (array.copy_to_host().astype(float) for array in bodies)
    distances = np.sqrt(((position[:, None] - position) ** 2).sum(2) + SOFTENING)
    return mass @ (velocity**2).sum(1) / 2, -np.triu(np.outer(mass, mass) / distances, 1).sum()


n, dt = 512, 0.02
bodies = Bodies(
    mass=ptxjit.to_device(np.full(n, 1 / n, np.float32)),
    position=ptxjit.to_device(np.random.default_rng(0).standard_normal((n, 3), np.float32)),
    velocity=ptxjit.to_device(np.zeros((n, 3), np.float32)),
)
_, at_rest = energies(bodies)

for _ in range(100):  # Leapfrog. Two kernels, since no body may move while others read its place.
    drift.forall(n)(bodies, dt / 2)
    kick.forall(n)(bodies, dt)
    drift.forall(n)(bodies, dt / 2)

kinetic, potential = energies(bodies)
assert kinetic > 0.05 and math.isclose(kinetic + potential, at_rest, rel_tol=1e-3)
print(f"The cloud fell inward, and its energy went from {at_rest:.5f} to {kinetic + potential:.5f}")
