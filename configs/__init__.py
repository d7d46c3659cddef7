"""Presets: each lists only what differs from the defaults in `grader.config`."""
