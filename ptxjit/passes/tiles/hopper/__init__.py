"""Products on sm_90a, where the user's threads multiply what an added warpgroup loads for them.

`plan` decides and calls the rest. Whatever it declines is left to the passes in `products/`.
"""
