"""A small framewise video tokenizer with finite scalar quantization."""
