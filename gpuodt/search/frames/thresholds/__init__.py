"""The search over every threshold of ranked rows."""
