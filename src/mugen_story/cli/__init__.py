"""The `mugen-story` command line. Commands import heavy dependencies when they run, so that `--help` is fast."""
