"""Executors: where the waves of a search run."""
