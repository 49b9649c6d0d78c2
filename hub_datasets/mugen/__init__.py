"""MUGEN datasets: generation, import, captions, export, statistics, and `datasets` features."""
