"""Compare `load_mugen` on an imported release with the original MUGENDataset on the same clips, on one thread."""

import argparse
import contextlib
import io
import json
import sys
import tempfile
from functools import partial
from pathlib import Path
from typing import Any
from unittest.mock import MagicMock

import datasets
import torch
from timing import measure_seconds_per_item, print_header, print_row

import mugen_story as ms
from mugen_story.hub_datasets.mugen.release import import_mugen


def create_original_dataset(release: Path, temporary_directory: Path, size: int, frames: int, with_maps: bool) -> Any:
    from data.mugen_data import MUGENDataset

    index = json.loads((release / "coinrun_dataset_jsons/release/train.json").read_bytes())
    index["metadata"]["data_folder"] = str(release)
    (temporary_directory / "train.json").write_text(json.dumps(index))
    flags = f"--resolution {size} --sequence_length {frames} --sample_every_n_frames {96 // frames} --fixed_start_idx"
    parser = MUGENDataset.add_data_specific_args(argparse.ArgumentParser())
    arguments = [
        *flags.split(),
        "--data_path",
        str(temporary_directory),
        "--get_game_frame",
        *["--get_seg_map"] * with_maps,
    ]
    with contextlib.redirect_stdout(io.StringIO()):
        return MUGENDataset(parser.parse_args(arguments))


def read_rows(rows: Any, pass_count: int) -> int:
    return sum(len(row["video"]) > 0 for _ in range(pass_count) for row in rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkout", type=Path, help="a checkout of mugen-org/MUGEN_baseline")
    parser.add_argument("release", type=Path, help="an unpacked coinrun/ directory of up to a few hundred clips")
    args = parser.parse_args()
    sys.path.insert(0, str(args.checkout / "lib"))
    for audio_module in ("jukebox.utils.io", "models.audio_vqvae.hparams"):
        sys.modules[audio_module] = MagicMock()
    torch.set_num_threads(1)
    datasets.disable_progress_bars()

    with tempfile.TemporaryDirectory() as temporary_directory:
        datasets.config.HF_DATASETS_CACHE = Path(temporary_directory, "cache")
        import_mugen(args.release, shards := Path(temporary_directory, "shards"))
        print_header("Clip", "Original", "Streaming", "Indexed")
        for size, frames in ((256, 32), (64, 16), (224, 8)):
            for with_maps in (False, True):
                options = {"size": size, "frames": frames, "modalities": ["video", *["semantic_map"] * with_maps]}
                original = create_original_dataset(args.release, Path(temporary_directory), size, frames, with_maps)
                candidates = {"original": partial(read_rows, original, 1)}
                for name, streaming in (("streaming", True), ("indexed", False)):
                    candidates[name] = partial(read_rows, ms.load_mugen(shards, streaming=streaming, **options), 10)
                original_seconds, *our_seconds = measure_seconds_per_item(candidates).values()
                cells = [f"{1e3 * seconds:.2f} ms, {original_seconds / seconds:.0f}x" for seconds in our_seconds]
                label = f"{frames} frames of {size} px" + (", with maps" if with_maps else "")
                print_row(label, f"{1e3 * original_seconds:.1f} ms", *cells)


if __name__ == "__main__":
    main()
