"""Kinds of frame: the two ways to hold an open subproblem, with what each needs around it."""
