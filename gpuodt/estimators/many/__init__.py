"""`fit_many`: many fits of one table."""
