"""Schedulers for iterative sampling."""
