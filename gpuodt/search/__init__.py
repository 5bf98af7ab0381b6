"""DL8.5 over itemsets, the same for every back end."""

from gpuodt.search.options import Problem, SearchOptions
from gpuodt.search.solver import Interrupted, solve, solve_sizes

__all__ = ["Interrupted", "Problem", "SearchOptions", "solve", "solve_sizes"]
