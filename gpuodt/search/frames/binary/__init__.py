"""The search over a list of tests, each with a bitset."""
