"""Learning the policy and the value from real steps, imagined steps and plans."""
