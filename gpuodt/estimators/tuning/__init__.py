"""Cross-validation: what is tried, on which folds, and how it scores."""
