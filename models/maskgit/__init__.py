"""MaskGiT: a masked-token generator for stories, with its sampler and its `StoryPipeline` backend."""
