"""The contrastive model that embeds video, audio and text in a joint space."""
