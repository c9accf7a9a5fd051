"""Reverse-mode gradients of what the host queues. `passes.gradients` derives each kernel."""
