"""Searches for good action sequences. They see a batched `step` and nothing of models or environments."""
