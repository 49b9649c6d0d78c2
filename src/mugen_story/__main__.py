"""The entry point of `python -m mugen_story`, which distributed launchers use."""

from mugen_story.cli.main import main

if __name__ == "__main__":
    main()
