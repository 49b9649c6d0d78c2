"""The game engine, and the datasets of clips and stories that are generated with it or imported."""
