"""Acting through the model: what an agent knows, its objectives, and model-predictive control."""
