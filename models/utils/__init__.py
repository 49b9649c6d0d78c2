"""Utilities for devices, distributed training and token sampling."""
