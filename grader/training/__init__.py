"""Learning by turns: collect, update the graph, update the model and the policy."""
