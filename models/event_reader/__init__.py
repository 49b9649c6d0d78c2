"""A per-frame classifier of game events."""
