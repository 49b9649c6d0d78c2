"""Converting Video Localized Narratives to timed stories, following the training data pipeline of StoryBench."""
