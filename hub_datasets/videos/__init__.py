"""Importing captioned video files as a dataset of clips."""
