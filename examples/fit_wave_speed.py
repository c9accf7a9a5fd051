"""Gradients: finds a string's wave speed at each point, from a film of two pulses."""

import numpy as np
from _png import save_png

import ptxjit

POINTS, STEPS, ITERATIONS = 64, 30, 30


@ptxjit.jit
def accelerate(u, v, speed):
    i = ptxjit.grid(1)
    if 0 < i < len(u) - 1:
        v[i] += speed[i] ** 2 * (u[i - 1] - 2 * u[i] + u[i + 1])


@ptxjit.jit
def move(u, v, observed, loss):
    i = ptxjit.grid(1)
    u[i] += v[i]  # In place, like `v`. The tape saves what it needs.
    ptxjit.atomic.add(loss, 0, (u[i] - observed[i]) ** 2)


def simulate(speed, observed, record=None):
    u, v, loss = ptxjit.to_device(pulses), ptxjit.zeros(POINTS), ptxjit.zeros(1)
    for step in range(STEPS):
        accelerate[1, POINTS](u, v, speed)
        move[1, POINTS](u, v, observed[step], loss)
        if record is not None:
            record[step] = u
    return loss


x = np.linspace(0, 1, POINTS)
pulses = np.exp(-(((x - 0.3) / 0.05) ** 2)) + np.exp(-(((x - 0.52) / 0.05) ** 2))
truth = 0.6 + 0.25 * np.exp(-(((x - 0.5) / 0.1) ** 2))
observed = ptxjit.zeros((STEPS, POINTS))
simulate(ptxjit.to_device(truth), observed.copy(), record=observed)

speed, momentum, losses = ptxjit.full(POINTS, 0.6), ptxjit.zeros(POINTS), []
for _ in range(ITERATIONS):
    with ptxjit.Tape() as tape:
        loss = simulate(speed, observed)
    momentum = 0.7 * momentum + tape.gradient(loss, speed)
    speed -= 0.003 * momentum
    losses.append(loss.item())

found = speed.copy_to_host()
assert losses[-1] < losses[0] / 100 and np.abs(found - truth).max() < 0.06
print(f"The misfit fell from {losses[0]:.3g} to {losses[-1]:.3g}.")

# The true speed is the dim area, and the fitted one the bright line.
heights, fine = np.linspace(0.9, 0.5, 200)[:, None], np.linspace(0, 1, 512)
area, line = heights < np.interp(fine, x, truth), abs(heights - np.interp(fine, x, found)) < 0.004
print("Wrote", save_png("fit_wave_speed.png", np.maximum(0.3 * area, line)))
