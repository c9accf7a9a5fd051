"""The kinds of memory that a kernel declares or captures, and wide accesses to them."""
