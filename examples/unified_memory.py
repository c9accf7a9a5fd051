"""Unified memory: NumPy and kernels take turns on one array, with no copy in the program."""

import numpy as np

import ptxjit


@ptxjit.jit
def cross_out(is_prime, prime):
    first = prime * (prime + ptxjit.grid(1))
    for multiple in range(first, is_prime.size, prime * ptxjit.gridsize(1)):
        is_prime[multiple] = False


limit = 100_000
is_prime = ptxjit.managed_array(limit, np.bool_)
is_prime[:2], is_prime[2:] = False, True

candidate = 2
while candidate * candidate < limit:
    if is_prime[candidate]:  # The host reads what the kernels wrote.
        # With no stream named, the launch waits. With one, synchronise before the host looks.
        cross_out[8, 128](is_prime, candidate)
    candidate += 1

assert is_prime.sum() == 9592
print(f"There are {is_prime.sum():,} primes below {limit:,}")
