"""Runs a kernel on one core of the CPU with every access checked.

`instrument` adds calls to the kernel. What they call is written in the kernel language and compiled
for the host: `shortcuts` and `accesses` compare each access with earlier ones, `ordering` and
`clocks` follow the synchronisation, and `private` watches local and heap arrays. `state` lays out
the words that they share, `shadows` allocates those for a launch, and `reports` makes the error.
"""
