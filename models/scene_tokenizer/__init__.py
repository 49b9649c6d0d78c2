"""A game-specific video tokenizer that encodes each frame as tiles, sprites and their positions."""
