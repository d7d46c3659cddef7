"""Making and stepping environments, and the world model as an environment."""
