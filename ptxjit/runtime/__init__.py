"""Dispatch, launches, arrays and transfers, written once above the interface in `device`."""
