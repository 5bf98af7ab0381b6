"""The compiled subtree search: DL8.5 on one core, for deep nodes that are too small for waves."""
