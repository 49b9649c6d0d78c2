"""A game-specific generator over scene tokens and effect tokens, with its `StoryPipeline` backend."""
