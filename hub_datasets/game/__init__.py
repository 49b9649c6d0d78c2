"""The game engine: level generation, physics, players, episode state, and the events and text derived from it.

Positions are in maze cells, with `y` pointing up, and times are in game frames, at 30 per second. This package does no
rendering: see `hub_datasets.art` and `hub_datasets.episode`.
"""
