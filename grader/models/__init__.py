"""The world model and the policy. Inside this package tensors are [columns, rows], which is fastest."""
