"""The networks that predict each factor from its parents."""
