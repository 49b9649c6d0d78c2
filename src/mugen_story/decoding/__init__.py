"""The internals of `mugen_story.video_reader`: demuxing, timestamps, seeking and pixel conversion."""
