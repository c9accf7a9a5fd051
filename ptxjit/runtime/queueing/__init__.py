"""The order of work: streams, events, futures and graphs."""
