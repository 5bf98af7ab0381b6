"""Selection for the Brier score and the log loss, on the popcount sweep's class counts."""
