"""The autoregressive transformer that generates the tokens of one modality from those of another."""
