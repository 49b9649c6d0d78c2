"""The workloads, one per row of the table.

In a command, `{n}` is the size, `{seed}` the run's seed, and `{out}` an empty directory. Any other name in braces is
the `{out}` of the entry with that key, which therefore runs first.
"""

import re
from pathlib import Path
from shlex import quote
from typing import NamedTuple

import mugen_story


class Entry(NamedTuple):
    name: str
    command: str
    size: int | None = None  # None if the workload has a fixed size
    unit: str = ""
    is_input: bool = False  # only an input of other entries, without a row in the table
    required_module: str | None = None  # the entry is skipped if this module is not installed

    @property
    def key(self) -> str:
        return "_".join(re.findall(r"[a-z]+", self.name.lower()))


def create_cli_entry(
    name: str, arguments: str, size: int | None = None, unit: str = "", required_module: str | None = None
) -> Entry:
    return Entry(name, f"mugen-story {name} {arguments}", size, unit, required_module=required_module)


def create_python_entry(
    name: str, code: str, size: int | None = None, unit: str = "", required_module: str | None = None
) -> Entry:
    return Entry(
        name, f"python -c {quote(f'import mugen_story as ms; {code}')}", size, unit, required_module=required_module
    )


def create_input_entry(name: str, call: str, size: int | None = None) -> Entry:
    return create_python_entry(name, f"from workloads import inputs; inputs.{call}", size)._replace(is_input=True)


def create_client_entry(name: str, call: str, size: int, unit: str) -> Entry:
    return create_python_entry(
        name, f"from workloads import clients; clients.{call}", size, unit, required_module="gradio"
    )


def _create_iteration_entry(name: str, rows: str, size: int, unit: str) -> Entry:
    return create_python_entry(name, f"sum(1 for row in {rows})", size, unit)


_CLIP_COUNT, _SMALL_CLIP_COUNT, _STORY_COUNT, _ITEM_COUNT, _PAIR_COUNT = 1000, 200, 100, 20, 5
_SMALL_VIDEO_OPTIONS = 'size=64, frames=16, modalities=["video"]'
_TOKENIZER_PATH = quote(str(Path(mugen_story.__file__).parent / "models/starters/audio_tokenizer"))
_SAMPLE_PROMPTS_CODE = "from workloads.inputs import sample_sentences; texts = sample_sentences({n}, {seed})"
_ALLOCATOR_CODE = "from mugen_story.allocator import keep_freed_memory; keep_freed_memory()"
_PLAY_LEVEL_CODE = (
    "level = ms.Level.from_seed({seed}); game = ms.Episode.from_actions(level, ms.PLAYERS['hunter'].play(level))"
)

_INPUTS = [
    Entry("few clips", "mugen-story data play {out} --clips {n} --seed {seed}", _SMALL_CLIP_COUNT, is_input=True),
    create_input_entry("game", 'write_episode("{out}", {n}, {seed})', 48),
    create_input_entry("release", 'write_release("{out}", {n}, {seed})', 200),
    create_input_entry("story videos", 'write_story_videos("{out}", {n}, {seed})', 10),
    create_input_entry("narratives", 'write_narratives("{out}", {n}, {seed})', 20),
    create_input_entry("captions", 'write_captions("{out}", "{data_play}", {seed})', _CLIP_COUNT),
    create_input_entry("checkpoint", 'write_checkpoint("{out}", {n}, {seed})', 3),
    create_input_entry("script", 'write_story_file("{out}", {n}, {seed})', 4),
    create_input_entry("reports", 'write_reports("{out}", {n})', 2),
    create_input_entry("story samples", 'write_story_samples("{out}", "{data_stories}", {n})', _PAIR_COUNT),
    create_input_entry("votes", 'write_answered_study("{out}", "{study_build_storybench}")', _PAIR_COUNT),
    create_input_entry("answered captions", 'write_answered_study("{out}", "{study_build_captions}")', _ITEM_COUNT),
]
_COMMANDS = [
    create_cli_entry("data play", "{out} --clips {n} --seed {seed}", _CLIP_COUNT, "clips"),
    create_cli_entry("data stories", "{out} --stories {n} --seed {seed}", _STORY_COUNT, "stories"),
    create_cli_entry("data import-mugen", "{release}/coinrun.zip {out}", 200, "clips"),
    create_cli_entry(
        "data import-storybench", "{story_videos}/stories.jsonl {out} --videos {story_videos}", 10, "videos"
    ),
    create_cli_entry("data import-videos", "{story_videos}/stories.jsonl {out}", 10, "videos"),
    create_cli_entry("data verify", "{data_play}", _CLIP_COUNT, "clips"),
    create_cli_entry("data stats", "{data_play} --out {out}/stats.html", _CLIP_COUNT, "clips"),
    create_cli_entry("data export", "{few_clips} {out} --split test", _SMALL_CLIP_COUNT // 20, "clips"),
    create_cli_entry("data attach-captions", "{data_play} {captions}/captions.jsonl {out}", _CLIP_COUNT, "clips"),
    create_cli_entry("data tokenize", f"{{data_play}} {{out}} --tokenizer {_TOKENIZER_PATH}", _CLIP_COUNT, "clips"),
    create_cli_entry(
        "data split-narratives",
        "{narratives}/narratives.jsonl {out}/split.json --splits {narratives}/splits.json",
        size=20,
        unit="narratives",
        required_module="en_core_web_sm",
    ),
    create_cli_entry("data art", "{out}"),
    create_cli_entry("render", "{game}/game.json --out {out}/clip.mp4", 48, "frames"),
    create_cli_entry("convert", "{checkpoint}/vqvae.ckpt {out}", 3, "million weights"),
    create_cli_entry(
        "train", "video-tokenizer-cpu --data {few_clips} --output-dir {out} --max_steps {n} --seed {seed}", 20, "steps"
    ),
    create_cli_entry("generate", '--text "Mugen climbs a ladder" --seed {seed} --out {out}/clip.mp4'),
    create_cli_entry("story", "{script}/story.yaml --seed {seed} --out {out}/story.mp4", 4, "seconds"),
    create_cli_entry("search", '{few_clips} --text "Mugen climbs a ladder"', _SMALL_CLIP_COUNT, "clips"),
    create_cli_entry(
        "evaluate mugen", "{data_play} --limit {n} --seed {seed} --out {out}/report", _ITEM_COUNT, "clips"
    ),
    create_cli_entry(
        "evaluate storybench",
        "{data_stories} --task action_exe --samples 1 --limit {n} --seed {seed} --out {out}/report",
        size=10,
        unit="rows",
    ),
    create_cli_entry("evaluate retrieval", "{data_play} --limit {n} --out {out}/report", 50, "clips"),
    create_cli_entry("evaluate pairs", "--samples 1 --seed {seed} --out {out}/report"),
    create_cli_entry("evaluate faults", "{data_play} --limit {n} --out {out}/report", 10, "clips"),
    create_cli_entry("evaluate compare", "{reports}/*.json --out {out}/report", 2, "reports"),
    create_cli_entry(
        "study build mugen", "{data_play} {evaluate_mugen}/report-samples --items {n} --out {out}", _ITEM_COUNT, "items"
    ),
    create_cli_entry(
        "study build storybench",
        "{data_stories} {story_samples}/first {story_samples}/second --items {n} --out {out}",
        size=_PAIR_COUNT,
        unit="items",
    ),
    create_cli_entry("study build captions", "{data_play} --items {n} --seed {seed} --out {out}", _ITEM_COUNT, "items"),
    create_client_entry("study serve", 'request_study_item("{study_build_mugen}")', _ITEM_COUNT, "items"),
    create_cli_entry("study report", "{votes} --out {out}/report", _PAIR_COUNT, "items"),
    create_cli_entry("study attach", "{answered_captions} {data_play} {out}", _CLIP_COUNT, "clips"),
    create_cli_entry("publish dataset", "{data_play} user/clips --dry-run", _CLIP_COUNT, "clips"),
    create_cli_entry("publish model", "generator user/generator --dry-run"),
    create_cli_entry("publish metric", "fvd user/fvd --dry-run"),
    create_cli_entry("publish space", "demo user/demo --dry-run"),
    create_cli_entry("quickstart", "--out {out}"),
]
_PYTHON = [
    _create_iteration_entry(
        "load_mugen, indexed", f'ms.load_mugen("{{data_play}}", {_SMALL_VIDEO_OPTIONS})', _CLIP_COUNT * 9 // 10, "clips"
    ),
    _create_iteration_entry(
        "load_mugen, streaming",
        f'ms.load_mugen("{{data_play}}", streaming=True, {_SMALL_VIDEO_OPTIONS})',
        size=_CLIP_COUNT * 9 // 10,
        unit="clips",
    ),
    _create_iteration_entry(
        "stream_mugen", f"ms.stream_mugen({{seed}}, {_SMALL_VIDEO_OPTIONS}).take({{n}})", 100, "clips"
    ),
    _create_iteration_entry(
        "load_storybench", 'ms.load_storybench("{data_stories}", split="train").take({n})', 50, "rows"
    ),
    _create_iteration_entry("stream_storybench", "ms.stream_storybench({seed}).take({n})", 20, "rows"),
    create_python_entry(
        "Episode",
        'game = ms.Episode.from_json("{game}/game.json"); game.render(), game.sound(), game.describe(), game.to_json()',
        size=48,
        unit="frames",
    ),
    create_python_entry("Level.from_seed", "[ms.Level.from_seed({seed} + n).maze for n in range({n})]", 100, "levels"),
    create_python_entry(
        "AutoModel, encode and decode",
        f"{_ALLOCATOR_CODE}; from transformers import AutoModel; "
        'model = AutoModel.from_pretrained(ms.starter("video_tokenizer")); '
        'video = ms.Episode.from_json("{game}/game.json").render(model.config.size); '
        "model.decode(model.encode(video[None]))",
        size=48,
        unit="frames",
    ),
    create_python_entry(
        "MugenPipeline",
        f"{_ALLOCATOR_CODE}; {_SAMPLE_PROMPTS_CODE}; "
        'ms.MugenPipeline.from_pretrained(ms.starter("generator"))(text=texts, seed={seed})',
        size=1,
        unit="prompts",
    ),
    create_python_entry(
        "StoryPipeline",
        f'{_ALLOCATOR_CODE}; {_SAMPLE_PROMPTS_CODE}; story = ms.StoryPipeline.from_pretrained(ms.starter("story")); '
        'story(texts, [16] * {n}, background="snow", seed={seed})',
        size=2,
        unit="sentences",
    ),
    create_python_entry(
        "load_metric, frechet_distance",
        "import numpy as np; predictions, references = np.random.default_rng({seed}).normal(size=(2, {n}, 400)); "
        'ms.load_metric("frechet_distance").compute(predictions=predictions, references=references)',
        size=500,
        unit="vectors",
    ),
    create_python_entry(
        "load_metric, captioning",
        f"{_SAMPLE_PROMPTS_CODE}; "
        'ms.load_metric("captioning").compute(predictions=texts, references=[[text] for text in texts[::-1]])',
        size=200,
        unit="captions",
        required_module="pycocoevalcap",
    ),
    Entry(
        "numba's first compilation",
        "NUMBA_CACHE_DIR={out} python -c "
        + quote(f"import mugen_story as ms; {_PLAY_LEVEL_CODE}; game.render(frames=1)"),
    ),
]
_DEMO = [
    create_client_entry("demo, Generate", "request_generation({n}, {seed})", 1, "prompts"),
    create_client_entry("demo, Story", "request_story({n}, {seed})", 4, "seconds"),
    create_client_entry("demo, Search", 'request_search("{few_clips}", {seed})', _SMALL_CLIP_COUNT, "clips"),
    create_client_entry("demo, Explore", 'request_row("{data_play}")', _CLIP_COUNT, "clips"),
    create_client_entry("demo, Results", 'request_reports("{reports}")', 2, "reports"),
]
ENTRIES = [*_INPUTS, *_COMMANDS, *_PYTHON, *_DEMO]

FULL_SIZE = 375_000
FULL_SIZE_ENTRIES = [
    create_cli_entry("data play", "{out} --clips {n} --seed {seed}", FULL_SIZE, "clips"),
    create_cli_entry("data verify", "{data_play}", FULL_SIZE, "clips"),
    _create_iteration_entry(
        "load_mugen, streaming",
        '(row for split in ("train", "validation", "test") '
        f'for row in ms.load_mugen("{{data_play}}", split, streaming=True, {_SMALL_VIDEO_OPTIONS}))',
        size=FULL_SIZE,
        unit="clips",
    ),
]
