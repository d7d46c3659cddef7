"""Acting through the model: goals, simulation, model-predictive control, and stepping environments."""
