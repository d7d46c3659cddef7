"""Scoring an agent. Only this package reads a true graph or makes a test-phase environment."""
