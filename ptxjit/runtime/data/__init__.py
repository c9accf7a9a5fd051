"""Device and pinned arrays, the memory that they view, and copies of them."""
