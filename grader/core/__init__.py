"""The vocabulary that everything else shares: spaces as rows, factors, graphs, tasks, errors and seeds."""
