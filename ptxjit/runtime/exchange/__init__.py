"""Arrays of other libraries, in both directions, with no copy."""
