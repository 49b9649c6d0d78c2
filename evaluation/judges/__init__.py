"""Event-based evaluation of game videos: event detection, prompt matching and audio synchronization."""
