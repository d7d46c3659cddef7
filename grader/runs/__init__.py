"""The run folder and its checkpoint."""
