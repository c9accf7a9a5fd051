"""Shows what a kernel became, and why. Nothing here is needed to compile or to launch."""
