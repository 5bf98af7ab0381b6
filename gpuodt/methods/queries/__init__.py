"""Questions that the recurrence cannot answer alone: constraints, metrics, fronts, the k best.

They are answered on the graph of the trees within a budget, under bounds from the ordinary search's
kernels. `hull` gives F1 and MCC by that search alone. `docs/inside-methods.md` has a map.
"""
