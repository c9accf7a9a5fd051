"""Turns `@` into FMAs or `mma.sync`, and copies its operands ahead of their use."""
