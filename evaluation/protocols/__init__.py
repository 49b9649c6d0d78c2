"""Evaluation protocols, which score samples and return a `Report`: those of MUGEN and StoryBench, and diagnostics."""
