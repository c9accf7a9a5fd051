"""The fast path, which repeats in native code a launch that the plain path has already made.

It never raises an error of its own: whatever it has not seen succeed, it leaves to the plain path.
`tables` lays out what `plans` writes and `stub` reads, and `install` puts the stub in place,
with the help of `cpython`.
"""
