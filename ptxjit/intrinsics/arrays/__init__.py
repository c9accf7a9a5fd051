"""Indexing, views, assignment, loops and reductions, on an array in any kind of memory."""
