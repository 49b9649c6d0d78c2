"""C-ViViT, the causal video tokenizer of Phenaki."""
