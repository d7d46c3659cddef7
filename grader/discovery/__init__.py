"""Causal discovery: which factors at one step are the parents of each factor at the next."""
