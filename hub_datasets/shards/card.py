"""A dataset's README. Its front matter is what lets stock `load_dataset` open the shards."""

from typing import Any

from mugen_story.cards import TAGS, Card, code_block, paragraphs, table
from mugen_story.licenses import credits_of, licence_of

from .manifest import CONFIGS, MANIFEST, Manifest

_CONTENTS = {
    "clips": "clips of 3.2 s, stored as game state. Video, semantic maps and sound are drawn from it on demand",
    "levels": "whole levels, stored as game state. Video, semantic maps and sound are drawn from it on demand",
    "videos": "clips cut from video files: H.264 frames, FLAC audio if the file had any, and captions",
    "stories": "stories for StoryBench's three tasks, with one config for each dataset and task, and one row for each "
    "record. A row's `spans` are the frames of its sentences, at its `fps`",
    "story pixels": "stories as mp4 video: each row's target, and its context if the task has one",
    "tokens": "clips as token ids with their captions, for training generators. The tokenizers lie beside them",
    "pixels": "clips as mp4 video, wav sound, semantic maps and captions. A map is one PNG of its stacked frames",
}
_SOURCES = {
    "engine": "It was played by the mugen-story engine, and is not the MUGEN authors' dataset. `auto_text` comes from "
    "MUGEN's templates. `manual_texts` holds only what the dataset's maker attached.",
    "release": "It comes from a release in the MUGEN authors' format. `manual_texts` are that release's captions; "
    "those of the official release were written by the authors' annotators.",
    "storybench": "The annotations are licensed by Google LLC under CC BY 4.0, and were written by the annotators of "
    "StoryBench, Video Localized Narratives and DiDeMo. Training stories from narratives were split and timed by a "
    "model. The videos belong to their owners, under the terms of DiDeMo, Oops and UVO: this licence does not "
    "cover them.",
    "own": "The videos and sentences are its maker's own, on terms that the maker should state here.",
}
_ENGINE_STORIES = (
    "It was played and told by the mugen-story engine, from templates. It is not StoryBench's data, and scores on it "
    "are not comparable with the paper's."
)


def make_card(manifest: Manifest, layout: dict[str, Any] | None = None) -> Card:
    """`layout` replaces the front matter's description of shards, for a dataset of plain files."""
    origins, is_story = (manifest.art, manifest.source), manifest.kind.startswith("stor")
    front_matter = {"license": licence_of(origins), "tags": [*TAGS, "video"], **(layout or _layout(manifest))}
    sizes = [
        (config, split, f"{rows:,}") for config in manifest.configs for split, rows in manifest.splits(config).items()
    ]
    body = paragraphs(
        f"# {'MUGEN' if manifest.art != 'none' else 'StoryBench' if is_story else 'Imported'} {manifest.kind}",
        f"This dataset holds {_CONTENTS[manifest.kind]}."
        + f" Its art pack is `{manifest.art}`." * (manifest.art != "none"),
        _ENGINE_STORIES if is_story and manifest.source == "engine" else _SOURCES[manifest.source],
        code_block("python", _example(manifest)),
        table(("Config", "Split", "Rows"), sizes),
        _recipe(manifest.plan),
        "\n".join(f"- {remark}: {count:,}" for remark, count in manifest.counts.items() if count),
        *credits_of(origins, is_story),
    )
    return Card(front_matter, body)


def _example(manifest: Manifest) -> str:
    if manifest.kind not in ("clips", "levels", "videos", "stories"):
        return "import datasets\n\nrows = datasets.load_dataset(path)"
    split = next(iter(manifest.splits(manifest.configs[0])), "train")
    if manifest.kind != "stories":
        shape = ", size=256, frames=32" * (manifest.kind != "videos")
        return f'import mugen_story as ms\n\nrows = ms.load_mugen(path, split="{split}"{shape})'
    dataset, task = manifest.configs[0].split("-")
    return f'import mugen_story as ms\n\nrows = ms.load_storybench(path, "{dataset}", "{task}", "{split}")'


def _recipe(plan: dict[str, Any]) -> str:
    if "clip" in plan:
        return "A clip has {frames} frames at {fps:g} fps, {height} px high and {width} px wide.".format(**plan["clip"])
    if not {"engine", "seed"} <= plan.keys():
        return ""
    return f"Version {plan['engine']} of the engine played it from seed {plan['seed']}. `{MANIFEST}` has all settings."


def list_features(types: dict[str, Any]) -> list[dict[str, Any]]:
    """A type in a list stands for a list of that type."""
    return [
        {"name": name} | ({"list": kind[0]} if isinstance(kind, list) else {"dtype": kind})
        for name, kind in types.items()
    ]


def _layout(manifest: Manifest) -> dict[str, Any]:
    def size(split: str, config: str) -> int:
        return sum(shard.bytes for shard in manifest.select(split, config))

    configs: list[dict[str, Any]] = []
    infos = []
    for config in manifest.configs:
        splits, pattern = manifest.splits(config), "*" if config == "default" else "*-main"
        prefix = "" if config in CONFIGS else f"{config}-"
        if not splits:
            continue
        files = [{"split": split, "path": f"{prefix}{split}-{pattern}.tar"} for split in splits]
        configs.append(
            {"config_name": config, "data_files": files} | ({"default": True} if prefix and not configs else {})
        )
        # With declared types `datasets` neither guesses nor needs torchcodec. Declared counts expose a lost shard.
        features = list_features({"__key__": "string", "__url__": "string", **manifest.members})
        sizes = [
            {"name": split, "num_examples": rows, "num_bytes": size(split, config)} for split, rows in splits.items()
        ]
        infos.append({"config_name": config, "features": features, "splits": sizes})
    return {"configs": configs, "dataset_info": infos}
