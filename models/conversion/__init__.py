"""Conversion of the MUGEN authors' checkpoints to this package's models."""
