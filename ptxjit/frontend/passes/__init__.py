"""Analyses of the typed IR, and the rewrites that rest on them. Each rewrite works in place."""
