"""The storage format of datasets: a directory of WebDataset shards with a manifest and a dataset card."""
