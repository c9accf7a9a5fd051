"""What is written in ptxjit's own kernel language."""
