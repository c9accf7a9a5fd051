"""How the arguments of a launch reach the kernel, and how its results come back."""
