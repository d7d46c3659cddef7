"""Rivals that are not a setting of the causal agent."""
