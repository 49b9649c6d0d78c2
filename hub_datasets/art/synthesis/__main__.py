"""Command-line entry point that regenerates the built-in art pack."""

from argparse import ArgumentParser
from pathlib import Path

from . import write_pack

if __name__ == "__main__":
    parser = ArgumentParser(description="Generate the built-in art pack.")
    parser.add_argument("output_directory", type=Path, help="Directory to write the files to.")
    write_pack(parser.parse_args().output_directory)
