"""Seeded programs of several launches, whose gradients must match finite differences."""
