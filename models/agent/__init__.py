"""The reinforcement-learning policy that plays the game."""
