"""The parts of task-agnostic exploration. `training/explorer.py` puts them in a round."""
