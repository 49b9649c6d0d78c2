"""Story datasets for the three StoryBench tasks: the official benchmark, custom stories and engine stories."""
