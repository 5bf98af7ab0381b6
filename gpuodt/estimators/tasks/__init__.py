"""Learning problems: what the search minimises for each, and what its leaves then say."""
