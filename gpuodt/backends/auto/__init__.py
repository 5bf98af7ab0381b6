"""`backend="auto"`: the CPU at first, and a card for each job that it does sooner."""
