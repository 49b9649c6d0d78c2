"""Reinforcement learning for `MugenAgent`."""
