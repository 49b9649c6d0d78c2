"""Corrupted input raises `MugenStoryError`, and any input that is accepted is usable.

MUGEN_STORY_FUZZ_INPUTS sets the number of inputs for each parser. docs/limits.md has the command for a long run.
"""

import json
import re
import struct
import zlib
from dataclasses import asdict, replace

import numpy as np
import orjson
import pyarrow
import pytest
import yaml
from support import write_release
from support.fuzz import (
    EDGE_NUMBERS,
    EDGE_VALUES,
    corrupt_bytes,
    corrupt_document,
    corrupt_zip,
    mutate_tree,
    run_fuzz_test,
    to_csv,
    to_json,
    to_jsonl,
    to_yaml,
    to_zip,
    write_file,
)
from support.stories import create_annotation, create_timestamps, write_indexed_video, write_task_files

import mugen_story as ms
from mugen_story import media, video_files
from mugen_story.hub_datasets.game.encounters import find_encounters
from mugen_story.hub_datasets.game.frame_labels import label_frames
from mugen_story.hub_datasets.game.physics import create_game, step_game
from mugen_story.hub_datasets.game.planner import plan_level
from mugen_story.hub_datasets.game.prompt_sampling import sample_prompt
from mugen_story.hub_datasets.game.rules import ALL_TILES, MAZE_HEIGHT, MAZE_WIDTH
from mugen_story.hub_datasets.game.story_segmentation import segment_story
from mugen_story.hub_datasets.mugen.captions import read_captions
from mugen_story.hub_datasets.mugen.release import import_mugen
from mugen_story.hub_datasets.narratives.language import Word
from mugen_story.hub_datasets.narratives.pipeline import split_narratives
from mugen_story.hub_datasets.stories import videos
from mugen_story.hub_datasets.stories.loading import StoryRowBuilder
from mugen_story.hub_datasets.stories.record_builder import RecordBuilder
from mugen_story.hub_datasets.stories.story_file import read_story_file
from mugen_story.training.recipe import RECIPE_DIRECTORY, load_recipe, parse_flags
from mugen_story.video_reader import VideoReader


@pytest.fixture(scope="module")
def short_clips():
    """Ten frames around each pickup, stomp and death of two levels."""
    rollouts = [(ms.Level.from_seed(seed), ms.PLAYERS[name]) for seed, name in ((7, "hunter"), (3, "daredevil"))]
    levels = [ms.Episode.from_actions(level, player.play(level)) for level, player in rollouts]
    events = [(level, event.start) for level in levels for event in level.events if event.end - event.start == 1]
    return [level[max(frame_index - 5, 0) : frame_index + 5] for level, frame_index in events]


def exercise_episode(episode, rng):
    options = {"zoom": rng.choice([2, 5.5, 12])}
    episode.render(32, min(len(episode), 10), **options), episode.semantic_map(32, 2, **options)
    episode.sound(), episode.describe(), segment_story(episode), label_frames(episode, np.arange(len(episode)))
    sample_prompt(episode, find_encounters(episode), rng)
    assert ms.Episode.from_bytes(episode.to_bytes()) == episode
    ms.Episode.from_json_bytes(episode[:10].to_json().encode(), "the exported JSON")


def test_game_json(short_clips):
    games = [json.loads(clip[3:7].to_json()) for clip in short_clips]
    run_fuzz_test(
        lambda rng: ms.Episode.from_json_bytes(corrupt_document(rng.choice(games), to_json, rng), "the input"),
        exercise_episode,
    )


def test_packed_state(short_clips):
    def parse_input(rng):
        packed = rng.choice(short_clips).to_bytes()
        header, body, choice = bytearray(packed[:44]), bytearray(zlib.decompress(packed[44:])), rng.random()
        if choice < 0.2:
            return ms.Episode.from_bytes(corrupt_bytes(packed, rng))
        if choice < 0.3:
            header[rng.randrange(4, 36)] = rng.choice([0, 1, 2, 64, 65, 129, 255])
        elif choice < 0.35:
            struct.pack_into("<d", header, 36, rng.choice(EDGE_NUMBERS))
        elif choice < 0.45:
            body[-rng.choice([1, 2, rng.randint(1, 900)])] = rng.choice([0, 12, 13, 63, 64, 255, *ALL_TILES])
        else:  # before compression, because zlib's checksum would reject nearly every change
            for _ in range(rng.choice([1, 3, 10])):
                end = rng.choice([40 * 18, len(body) - 900])  # Mugen's fields come first
                delta = rng.choice([1, -1, 30, -30, 900_000, 2**31 - 1, -(2**31), rng.getrandbits(26)])
                struct.pack_into("<i", body, 4 * rng.randrange(end // 4), delta)
        return ms.Episode.from_bytes(bytes(header) + zlib.compress(body))

    run_fuzz_test(parse_input, exercise_episode)


def test_constructed_episodes(short_clips):
    def parse_input(rng):
        clip, name = rng.choice(short_clips), rng.choice(["maze", "eaten", "frames", "monsters"])
        array = getattr(clip, name).copy()
        if rng.random() < 0.4:
            arrays = [array[::-1], array.T, array[:0], array.ravel(), array.repeat(30, -1), array.tolist(), None]
            return replace(clip, **{name: rng.choice(arrays)})
        if array.dtype.names:
            cells = array[rng.choice(array.dtype.names)]
        else:
            cells = array = array.astype(rng.choice([np.uint8, np.int64, float]))
        if cells.size:
            with np.errstate(all="ignore"):
                cells.flat[rng.randrange(cells.size)] = np.array(float(rng.choice(EDGE_NUMBERS))).astype(cells.dtype)
        return replace(clip, **{name: array})

    run_fuzz_test(parse_input, exercise_episode)


def test_constructed_levels():
    env = ms.MugenEnv(size=32, frame_skip=30)

    def parse_input(rng):
        weights = [rng.choice([40, 200]), *(rng.choice([0, 1, 4]) for _ in ALL_TILES[1:])]
        maze = ["".join(rng.choices(ALL_TILES.decode(), weights, k=MAZE_WIDTH)) for _ in range(MAZE_HEIGHT)]
        if rng.random() < 0.5:
            maze = ["S" * MAZE_WIDTH, *(f"A{row[1:-1]}A" for row in maze[1:-1]), "A" * MAZE_WIDTH]
        monsters = [[rng.randint(1, 62), rng.randint(1, 11), rng.randrange(10)] for _ in range(5)]
        spawn = [rng.choice([1, 30, 62]), rng.choice([1, 5, 11])]
        fields = {"seed": 0, "maze": maze, "spawn": spawn, "monsters": monsters, "theme": 0}
        if rng.random() < 0.3:
            fields[name] = mutate_tree(fields[name := rng.choice(list(fields))], rng)
        level = ms.Level(**fields)
        player = rng.choice(list(ms.PLAYERS.values()))
        plan_level(create_game(level, player.rewards, timeout=40), player.planner_config, 0)
        actions = np.repeat(rng.choices(range(7), k=30), rng.choice([1, 4, 20]))
        env.reset(options={"level": level})
        for action in actions[:30]:
            env.step(action)
        return ms.Episode.from_actions(level, actions)[-60:]

    run_fuzz_test(parse_input, exercise_episode)


def test_step_outside_the_maze_collects_and_overwrites_nothing():
    """In memory, the cell after the last one of a row is the first one of the next row."""
    maze = [
        "S" * MAZE_WIDTH,
        "1".rjust(MAZE_WIDTH, "."),
        "A1".ljust(MAZE_WIDTH, "."),
        *["." * MAZE_WIDTH] * (MAZE_HEIGHT - 3),
    ]
    (game,) = create_game(ms.Level(0, maze, (62, 1), [], 0))
    game["x"] = MAZE_WIDTH + 0.5
    step_game(game, 0)
    assert (game["eaten"], game["maze"][2, 0]) == (0, ord("A"))


def test_edited_level_is_validated_again():
    level = ms.Level.from_seed(0)
    level.maze[1:4] = ["1" * MAZE_WIDTH] * 3
    with pytest.raises(ms.MugenStoryError, match="coins and gems"):
        ms.Episode.from_actions(level, [1])


def test_actions_and_options(short_clips):
    level, env, vector_env = ms.Level.from_seed(0), ms.MugenEnv(size=32), ms.MugenVectorEnv(2, size=32)
    env.reset(seed=0), vector_env.reset(seed=0)
    hopper, clip = ms.PLAYERS["hopper"], short_clips[0][:2]
    calls = [
        env.step,
        lambda value: env.reset(options={"level": value}),
        lambda value: vector_env.step([1, value]),
        lambda value: vector_env.reset(options={"reset_mask": value}),
        lambda value: ms.Episode.from_actions(level, value),
        lambda value: ms.Episode.from_actions(level, [1, value]),
        lambda value: ms.Episode.from_actions(level, [4, 1] * 20, air_control=value),
        lambda value: ms.Episode.from_actions(level, [1], timeout=value),
        lambda value: replace(hopper, planner_config=hopper.planner_config._replace(horizon=value)),
        lambda value: clip.render(value),
        lambda value: clip.render(32, value),
        lambda value: clip.render(32, zoom=value),
        lambda value: clip.render(32, camera_height=value),
    ]
    run_fuzz_test(lambda rng: rng.choice(calls)(rng.choice(EDGE_VALUES)))


def test_release(short_clips, tmp_path_factory):
    root = write_release(tmp_path_factory.mktemp("release") / "coinrun", [clip[:2] for clip in short_clips])
    for unused_path in [
        *root.rglob("*.wav"),
        *root.rglob("val.json"),
        *root.rglob("test.json"),
        *root.rglob("*[45].json"),
    ]:
        unused_path.unlink()
    files = {path.relative_to(root).as_posix(): path.read_bytes() for path in sorted(root.rglob("*.json"))}
    archive, scratch = to_zip(files), tmp_path_factory.mktemp("imports")

    def parse_input(rng):
        output_directory = scratch / f"{rng.getrandbits(64):x}"
        if rng.random() < 0.4:
            return import_mugen(write_file(scratch / "coinrun.zip", corrupt_zip(archive, rng)), output_directory, 1)
        name = rng.choice([name for name in files if "/train" in name])
        try:
            write_file(root / name, corrupt_document(json.loads(files[name]), to_json, rng))
            return import_mugen(root, output_directory, 1)
        finally:
            write_file(root / name, files[name])

    run_fuzz_test(
        parse_input, lambda directory, rng: [list(directory.read(shard)) for shard in directory.manifest.shards]
    )


def build_records(path):
    return RecordBuilder([path])


def exercise_records(builder, rng):
    """Serialize each record, and load it as a row."""
    build_row = StoryRowBuilder(8, ())
    records = [record for tasks in builder.records.values() for records in tasks.values() for record in records]
    rows = [build_row({"json": orjson.dumps(record.to_dict() | {"files": None})}) for record in records]
    pyarrow.Table.from_pylist(rows, build_row.get_features().arrow_schema)
    for row in rows:
        assert min(row["frames_per_text"]) > 0 <= min(row["context_frames"], *row["start_frames"])
        assert len(row["texts"]) == len(row["frames_per_text"]) == len(row["labels"])


def test_storybench_files(tmp_path):
    raw = [
        create_annotation("a", "v", [(0, 2), (2.2, 3)], labels=[["pan"], ["zoom"]]),
        create_annotation("b", "v", [(1, 3)]),
    ]
    write_task_files(tmp_path / "data/oops-valid", raw)
    trees = {f"oops-valid/{path.name}": json.loads(path.read_bytes()) for path in sorted(tmp_path.rglob("*.json"))}
    man = {"actor_name": "Man", "caption": "He runs.", "captions_lm_merge_tok": ["He runs."]}
    actors = [man | {"captions_lm_merge_frames": [[0, 45]]}, {"actor_name": "background", "caption": "A field."}]
    narrative = {"vidln_id": 3, "dataset_id": "oops", "video_id": "v", "fps": 30, "actor_narratives": actors}
    moment = {"annotation_id": 7, "video": "v", "description": "It barks.", "times": [[1, 2], [1, 2]]}
    trees |= {"oops-valid.json": raw, "uvo-test.json": raw, "oops-train_pipeline.json": [narrative]}
    trees["didemo-train.json"] = [moment]
    files = {name: to_json(tree) for name, tree in trees.items()}

    def parse_input(rng):
        name = rng.choice(list(trees))
        if rng.random() < 0.15:
            return build_records(write_file(tmp_path / "data.zip", corrupt_zip(to_zip(files), rng)))
        for file_name, content in (files | {name: corrupt_document(trees[name], to_json, rng)}).items():
            write_file(tmp_path / "data" / file_name, content)
        return build_records(tmp_path / "data")

    run_fuzz_test(parse_input, exercise_records)


def write_table(directory, header, rows, rng, extra_records=()):
    if rng.random() < 0.5:
        return write_file(directory / "table.csv", corrupt_document([header, *rows], to_csv, rng))
    return write_file(
        directory / "table.jsonl",
        corrupt_document([*(dict(zip(header, row)) for row in rows), *extra_records], to_jsonl, rng),
    )


def test_custom_stories(tmp_path):
    header = ["story", "video", "text", "start", "end", "background", "split", "labels"]
    rows = [["a", "v", "It sits.", 0, "00:02.5", "A lawn.", "train", "pan"], ["a", "v", "It, too.", 2.5, 4, "", "", ""]]
    nested_story = {
        "id": "b",
        "video": "v",
        "sentences": [{"text": "It barks.", "start": 0, "end": 2, "labels": ["zoom"]}],
    }
    run_fuzz_test(lambda rng: build_records(write_table(tmp_path, header, rows, rng, [nested_story])), exercise_records)


def test_captions(tmp_path):
    rows = [["clip_1", "Mugen walks, then jumps."], [2, 'He says "hop".']]
    run_fuzz_test(
        lambda rng: read_captions(write_table(tmp_path, ["id", "text"], rows, rng)),
        lambda captions, rng: orjson.dumps({caption.id: caption.text for caption in captions}),
    )


def test_story_yaml(tmp_path):
    write_indexed_video(tmp_path / "a.mp4", create_timestamps(8, 1), 16, 16)
    sentences = [{"text": "Mugen walks", "seconds": 2}, {"Mugen jumps": "1.5s"}]
    story = {"background": "snow", "opening": "a.mp4", "sentences": sentences}

    def parse_input(rng):
        script = read_story_file(write_file(tmp_path / "story.yaml", corrupt_document(story, to_yaml, rng)))
        return script, script.context_video and video_files.read_metadata(script.context_video)

    def use_result(result, rng):
        script, _ = result
        orjson.dumps([script.texts, script.background])
        assert min(script.get_frames_per_text(8)) > 0

    run_fuzz_test(parse_input, use_result)


def test_recipes(tmp_path):
    from transformers import TrainingArguments

    recipes = [yaml.safe_load(path.read_bytes()) for path in sorted(RECIPE_DIRECTORY.glob("[!p]*-tiny.yaml"))]

    def parse_input(rng):
        path = write_file(tmp_path / "recipe.yaml", corrupt_document(rng.choice(recipes), to_yaml, rng))
        change = corrupt_bytes(rng.choice([b"model.frames=8", b"from_pretrained=a"]), rng).decode("latin-1")
        recipe = load_recipe(str(path), [change] * (rng.random() < 0.2))
        parse_flags(TrainingArguments, recipe.training | {"use_cpu": True, "output_dir": tmp_path}, ())
        return recipe

    def use_result(recipe, rng):
        json.dumps(asdict(recipe), ensure_ascii=False, allow_nan=False).encode()  # as a run records it
        assert isinstance(recipe.from_pretrained, str | None)

    run_fuzz_test(parse_input, use_result)


def test_recipe_values_keep_their_literal_meaning(tmp_path):
    from transformers import TrainingArguments

    content = "task: story\nfrom_pretrained: 7\ntraining: {run_name: 2027-01-04, save_strategy: no, do_eval: no}\n"
    recipe = load_recipe(str(write_file(tmp_path / "a.yaml", content.encode("utf-16"))))
    arguments = parse_flags(TrainingArguments, recipe.training | {"use_cpu": True, "output_dir": tmp_path}, ())
    assert (arguments.run_name, arguments.save_strategy, arguments.do_eval) == ("2027-01-04", "no", False)
    assert recipe.from_pretrained == "7"
    with pytest.raises(ms.MugenStoryError, match=r"Line 4 .* key twice: 'training'"):
        load_recipe(str(write_file(tmp_path / "a.yaml", content.encode() + b"training: {max_steps: 3}")))


def test_narratives(tmp_path):
    words = ["A", "man", "runs", "and", "falls"]
    actor = {
        "actor_name": "Man",
        "caption": "A man runs and falls.",
        "keyframe_selection_indices": [0, 2],
        "recording_start_time_ms_since_epoch": 0,
        "time_alignment": [
            {"referenced_word": word, "start_ms": 10 * index, "end_ms": 99} for index, word in enumerate(words)
        ],
        "traces": [[{"time_ms_since_epoch": 25, "kf_idx": 0}, {"time_ms_since_epoch": 45, "kf_idx": 2}]],
    }
    entry = {"vidln_id": 5, "dataset_id": "oops", "video_id": "v", "keyframe_names": ["000015", "000045", "000075"]}
    split = {"actor_name": "Man", "llm_split_1": "A man runs. And he falls.", "llm_split_2": ""}
    trees = [entry | {"actor_narratives": [actor]}], [{"vidln_id": 5, "actor_narratives": [split]}]

    def analyze(text):
        return [Word(word, word.lower(), "VERB" if word[-1] == "s" else "NOUN") for word in re.findall(r"\w+|\.", text)]

    def parse_input(rng):
        corrupted_index = int(rng.random() < 0.25)
        narratives, splits = (
            write_file(
                tmp_path / f"{index}.jsonl",
                corrupt_document(tree, to_jsonl, rng) if index == corrupted_index else to_jsonl(tree),
            )
            for index, tree in enumerate(trees)
        )
        return split_narratives(narratives, tmp_path / "out.json", splits_path=splits, analyze=analyze)

    def use_result(counts, rng):
        if counts["stories"]:
            exercise_records(build_records(tmp_path / "out.json"), rng)

    run_fuzz_test(parse_input, use_result)


def test_video_and_audio_files(tmp_path):
    waveform, video = np.sin(np.arange(2000, dtype=np.float32)), np.zeros((4, 16, 16, 3), np.uint8)
    files = [
        media.encode_mp4(video, 8, waveform),
        media.encode_audio(waveform[:50], "wav"),
        media.encode_audio(waveform, "flac"),
    ]
    readers = [
        lambda path: media.read_audio(path, 1),
        lambda path: media.decode_audio(path.read_bytes(), "the input"),
        lambda path: list(VideoReader(path).sample_frames(8, 3)),
        lambda path: video_files.read_video(path, 10),
        lambda path: video_files.read_last_frames(path, 2, 8, (16, 16)),
        video_files.read_metadata,
        lambda path: list(videos._write_copies(VideoReader(path), 4, tmp_path / "small.mp4", tmp_path / "full.mp4")),
    ]

    def parse_input(rng):
        reader = rng.choice(readers)
        content = rng.choice(files if reader in readers[:2] else files[:1])
        return reader(write_file(tmp_path / "file", corrupt_bytes(content, rng)))

    run_fuzz_test(parse_input)


def test_zero_display_matrix_does_not_rotate_the_video(tmp_path):
    content = bytearray(write_indexed_video(tmp_path / "a.mp4", create_timestamps(8, 0.5), 16, 32).read_bytes())
    struct.pack_into(">9i", content, content.index(b"tkhd") + 44, *[0] * 9)
    assert video_files.read_video(write_file(tmp_path / "a.mp4", content), 4).shape == (4, 16, 32, 3)
