"""Datasets and labels that turn stored clips and stories into training examples."""
