"""Whole trees of at most three levels, for many fits at once."""
