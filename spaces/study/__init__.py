"""The rater interface of human studies."""
