"""The steps that a run has taken, and which of them it may learn from."""
