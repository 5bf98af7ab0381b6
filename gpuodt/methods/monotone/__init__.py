"""The best tree whose values are monotone in some columns. `docs/monotone.md` has the method."""
