"""Input over a limit in docs/limits.md is rejected with bounded memory. `-s` prints what each case used."""

import io
import json
import random
import time
import tracemalloc
import wave
import zipfile
from fractions import Fraction

import av
import numpy as np
import pytest
from PIL import Image
from support.stories import create_annotation, create_timestamps, write_indexed_video, write_json, write_task_files

import mugen_story as ms
from mugen_story import media, video_files
from mugen_story.hub_datasets.art.packs import load_art_pack
from mugen_story.hub_datasets.json_records import NestingValidator
from mugen_story.hub_datasets.mugen.captions import read_captions
from mugen_story.hub_datasets.mugen.release import import_mugen
from mugen_story.hub_datasets.narratives.pipeline import split_narratives
from mugen_story.hub_datasets.stories.importing import import_storybench
from mugen_story.hub_datasets.stories.story_file import read_story_file
from mugen_story.training.recipe import load_recipe

MB = 1 << 20
MAX_PEAK_BYTES = 128 * MB
INDEX_PATH = "coinrun_dataset_jsons/release/train.json"
DEEPLY_NESTED = "[" * 500_000
ALIAS_BOMB = "a0: &a0 [x, x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n}, ' * 9}]\n" for n in range(20))


def write_text(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(content)
    return path


def write_sparse_file(path, size):
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("wb") as file:
        file.truncate(size)
    return path


def write_zip_bomb(directory, name, method=zipfile.ZIP_DEFLATED, megabytes=65):
    with zipfile.ZipFile(directory / "a.zip", "w", method) as archive:
        archive.writestr(name, b" " * megabytes * MB)
    return directory / "a.zip"


def write_black_video(path, size, frame_count, ticks=1):
    """Repeat one black frame, each time for `ticks` eighths of a second."""
    with av.open(str(path), "w") as container:
        stream = container.add_stream("libx264", rate=8, options={"preset": "ultrafast"})
        stream.codec_context.width = stream.codec_context.height = size
        frame = av.VideoFrame.from_ndarray(np.zeros((size * 3 // 2, size), np.uint8), format="yuv420p")
        (first,) = stream.encode(frame) + stream.encode()
        for index in range(frame_count):
            packet = av.Packet(bytes(first))
            packet.stream, packet.time_base, packet.is_keyframe = stream, Fraction(1, 8), True
            packet.pts, packet.dts, packet.duration = index * ticks, index * ticks, ticks
            container.mux(packet)
    return path


def encode_silence(rate, seconds):
    with wave.open(buffer := io.BytesIO(), "w") as file:
        file.setparams((1, 1, rate, 0, "NONE", ""))
        file.writeframes(bytes(rate * seconds))
    return buffer.getvalue()


def create_episode():
    return ms.Episode.from_actions(ms.Level.from_seed(0), [0])


def create_game_json(frame_count=1, monster_count=0):
    content = json.loads(create_episode().to_json())
    return json.dumps(content | {"frames": [{"monsters": [0] * monster_count, "coins_eaten": []}] * frame_count})


def write_art_pack(directory, write_image):
    for theme in ("snow", "space"):
        (directory / "backgrounds").mkdir(exist_ok=True)
        write_image(directory / f"backgrounds/{theme}.png")
    return directory


def write_long_task(directory):
    write_task_files(directory / "oops-valid", [create_annotation("a", "v", [(0, 2), (2, 3)])])
    (record,) = json.loads((path := directory / "oops-valid/story_gen.json").read_text())
    return write_json(path, [record | {"exact_frames_per_prompt": [20_000, 20_000]}])


def write_narrative(directory, actor_count, word_count):
    actor = {"actor_name": "Man", "caption": "a " * word_count, "traces": [], "time_alignment": []}
    actor["keyframe_selection_indices"] = [0]
    entry = {"vidln_id": 1, "dataset_id": "oops", "video_id": "v", "keyframe_names": ["1"]}
    return write_json(directory / "a.jsonl", entry | {"actor_narratives": [actor] * actor_count})


def import_release(path):
    return import_mugen(path, path.parent / "out")


def import_stories(path):
    return import_storybench([path], path.parent / "out")


def read_recipe(path):
    return load_recipe(str(path))


def run_narrative_splitter(path):
    return split_narratives(path, path.parent / "out.json", splits_path=path, analyze=list)


def load_background(directory):
    return load_art_pack(directory).load_image("backgrounds/snow")


def read_video(path):
    return video_files.read_video(path, 5000)


def decode_audio(content):
    return media.decode_audio(content, "the input")


# The function that reads the input, the function that creates it in a directory, and the expected error.
CASES = {
    "game size": (ms.Episode.from_json, lambda root: write_sparse_file(root / "a.json", 65 * MB), "limit of 64 MB"),
    "game depth": (
        ms.Episode.from_json,
        lambda root: write_text(root / "a.json", DEEPLY_NESTED + "]" * len(DEEPLY_NESTED)),
        "depth limit",
    ),
    "game frames": (
        ms.Episode.from_json,
        lambda root: write_text(root / "a.json", create_game_json(frame_count=20_001)),
        "to 20,000",
    ),
    "game monsters": (
        ms.Episode.from_json,
        lambda root: write_text(root / "a.json", create_game_json(monster_count=65)),
        "from 0 to 64",
    ),
    "state frames": (
        ms.Episode.from_bytes,
        lambda root: create_episode().to_bytes().replace(b"\2\0\0\0", b"\xff" * 4),
        "corrupted",
    ),
    "render memory": (lambda episode: episode.render(1400, 20_000), lambda root: create_episode(), "limit of 8 GB"),
    "index depth": (
        import_release,
        lambda root: write_text(root / "a" / INDEX_PATH, DEEPLY_NESTED).parents[2],
        "32 levels",
    ),
    "index number": (
        import_release,
        lambda root: write_text(root / "a" / INDEX_PATH, f"[{'9' * 5000}]").parents[2],
        "integer overflow",
    ),
    "release zip": (import_release, lambda root: write_zip_bomb(root, INDEX_PATH), "250 times"),
    "bzip2": (
        import_release,
        lambda root: write_zip_bomb(root, INDEX_PATH, zipfile.ZIP_BZIP2, 1),
        "not compressed with deflate",
    ),
    "task zip": (import_stories, lambda root: write_zip_bomb(root, "oops-valid.json"), "250 times"),
    "task depth": (import_stories, lambda root: write_text(root / "a.json", DEEPLY_NESTED), "32 levels"),
    "task record": (
        import_stories,
        lambda root: write_json(root / "a.json", [["x" * 1000] * 20_000]),
        "limit of 16 MB",
    ),
    "task length": (import_stories, write_long_task, "to 28,800"),
    "sentences": (
        import_stories,
        lambda root: write_json(root / "a.json", [create_annotation("a", "v", [(0, 2)] * 1001)]),
        "1,000 sent",
    ),
    "story length": (
        import_stories,
        lambda root: write_json(root / "a.json", [create_annotation("a", "v", [(0, 3000)] * 2)]),
        "an hour",
    ),
    "table size": (read_captions, lambda root: write_sparse_file(root / "a.csv", 1025 * MB), "limit of 1,024 MB"),
    "table line": (
        read_captions,
        lambda root: write_sparse_file(root / "a.csv", 1000 * MB),
        "line over the limit of 16 MB",
    ),
    "table depth": (read_captions, lambda root: write_text(root / "a.jsonl", DEEPLY_NESTED), "32 levels"),
    "caption": (
        read_captions,
        lambda root: write_text(root / "a.csv", f"id,text\na,{'x' * 10_001}"),
        "10,000 characters",
    ),
    "actors": (run_narrative_splitter, lambda root: write_narrative(root, 101, 1), "100 actors"),
    "words": (run_narrative_splitter, lambda root: write_narrative(root, 1, 1001), "1,000 words"),
    "story size": (read_story_file, lambda root: write_sparse_file(root / "a.yaml", 2 * MB), "limit of 1 MB"),
    "story depth": (read_story_file, lambda root: write_text(root / "a.yaml", "- " * 100_000), "32 levels"),
    "story cycle": (read_story_file, lambda root: write_text(root / "a.yaml", "&a [*a]"), "32 levels"),
    "recipe depth": (read_recipe, lambda root: write_text(root / "a.yaml", "[" * 33 + "]" * 33), "32 levels"),
    "recipe aliases": (read_recipe, lambda root: write_text(root / "a.yaml", ALIAS_BOMB), "aliases .* 2 MB"),
    "art size": (
        load_background,
        lambda root: write_art_pack(root, lambda path: write_sparse_file(path, 65 * MB)),
        "limit of 64 MB",
    ),
    "art resolution": (load_background, lambda root: write_art_pack(root, Image.new("1", (8193, 8)).save), "8192 px"),
    "video resolution": (
        read_video,
        lambda root: write_indexed_video(root / "a.mp4", create_timestamps(8, 0.125), 96, 8194),
        "8192 px",
    ),
    "video shape": (
        read_video,
        lambda root: write_indexed_video(root / "a.mp4", create_timestamps(8, 0.125), 2, 202),
        "100 times",
    ),
    "video frames": (read_video, lambda root: write_black_video(root / "a.mp4", 16, 5001), "5,000 frames"),
    "video memory": (read_video, lambda root: write_black_video(root / "a.mp4", 1024, 2800), "limit of 8 GB"),
    "context duration": (
        lambda path: video_files.read_last_frames(path, 5, 8, (16, 16)),
        lambda root: write_black_video(root / "a.mp4", 16, 30, 1000),
        "an hour",
    ),
    "sample rate": (decode_audio, lambda root: encode_silence(1, 800), "sample rate of the input is 1"),
    "audio length": (decode_audio, lambda root: encode_silence(1000, 901), "15 minutes"),
}


@pytest.mark.parametrize("case", CASES)
def test_input_over_a_limit_is_rejected_with_bounded_memory(case, tmp_path):
    read_input, create_input, message = CASES[case]
    oversized_input = create_input(tmp_path)
    tracemalloc.start()
    try:
        start_time = time.process_time()
        with pytest.raises(ms.MugenStoryError, match=message):
            read_input(oversized_input)
        seconds, peak_bytes = time.process_time() - start_time, tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    print(f"{case}: {seconds:.2f} s, {peak_bytes / MB:.1f} MB")
    assert peak_bytes < MAX_PEAK_BYTES


def test_file_may_exceed_the_record_size_limit(tmp_path):
    records = [create_annotation(str(index), "v", [(0, 2)], notes=["x" * 1000] * 1000) for index in range(20)]
    directory = import_stories(write_json(tmp_path / "oops-valid.json", records))
    assert directory.manifest.get_split_sizes("oops-story_gen") == {"validation": 20}


@pytest.mark.parametrize("seed", range(20))
def test_brackets_in_strings_do_not_count_as_nesting_at_any_chunk_boundary(seed):
    rng = random.Random(seed)

    def validate_depth(levels):
        value = []
        for _ in range(levels - 1):
            value = ["".join(rng.choices('[]{}"\\', k=5)), value]
        file, nesting = io.BytesIO(json.dumps(value).encode()), NestingValidator("the input")
        while chunk := file.read(rng.randint(1, 6)):
            nesting.check(chunk)

    validate_depth(32)
    with pytest.raises(ms.MugenStoryError, match="32 levels"):
        validate_depth(33)
