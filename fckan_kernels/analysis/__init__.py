"""Seeing inside a model and reshaping it: grids, pruning, plots and formulas."""
