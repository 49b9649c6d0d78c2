"""An audio tokenizer for the sound effects of the game."""
