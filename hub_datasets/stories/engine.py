"""Generating a StoryBench dataset with the engine: complete levels, segmented into sentences, as game state."""

from collections.abc import Iterable, Iterator, Sequence
from functools import partial

import orjson

from mugen_story.errors import MugenStoryError
from mugen_story.files import PathLike
from mugen_story.hub_datasets.art.packs import Art, load_art_pack
from mugen_story.hub_datasets.episode import Episode
from mugen_story.hub_datasets.game.players import Player
from mugen_story.hub_datasets.game.rules import ENGINE_VERSION, FPS
from mugen_story.hub_datasets.game.story_segmentation import describe_background, segment_story
from mugen_story.hub_datasets.mugen.play import ShardPlan, plan_shards, play_level, resolve_players
from mugen_story.hub_datasets.mugen.samples import STATE_MEMBERS, get_art_writers
from mugen_story.hub_datasets.shards.dataset import ShardFolder
from mugen_story.hub_datasets.shards.manifest import Manifest
from mugen_story.hub_datasets.shards.reader import Members
from mugen_story.hub_datasets.shards.writer import Job, Sample, build_dataset

from .records import TASKS, Story, build_records, get_rejection_reason

ENGINE_DATASET_NAME = "mugen"
_STORIES_PER_SHARD = 100
_MAX_CONSECUTIVE_SHORT_LEVELS = 500
TaskRows = dict[str, list[Members]]  # a story's rows for each task


def play_stories(seed: int, split: str, level_indices: Iterable[int], players: Sequence[Player]) -> Iterator[TaskRows]:
    """Play levels, and convert each to story records whose spans are in game frames.

    Args:
        seed: The dataset's seed.
        split: The split to draw the levels from.
        level_indices: The levels to play. Those that fail the paper's filters are skipped.
        players: The players to choose from.

    Yields:
        The members of one story's rows, by task.

    Raises:
        MugenStoryError: If too many consecutive levels are skipped.
    """
    short_level_count = 0
    for level_index in level_indices:
        player, episode = play_level(seed, split, level_index, players)
        story = _create_story(f"{player.name}_level_{episode.level_seed % 2**32}", episode)
        short_level_count = 0 if story else short_level_count + 1
        if short_level_count > _MAX_CONSECUTIVE_SHORT_LEVELS:
            raise MugenStoryError(
                "These players end their levels within 1.5 s, which is too short for a story. Add other players."
            )
        if story:
            state = episode.to_bytes()
            yield {
                task: [{"json": orjson.dumps(record.to_dict()), "state": state} for record in records]
                for task, records in build_records(story, len(episode), FPS).items()
            }


def _create_story(story_id: str, episode: Episode) -> Story | None:
    if not (sentences := segment_story(episode)):
        return None
    texts, starts, ends, labels = zip(*sentences)
    times = [(start / FPS, end / FPS) for start, end in zip(starts, ends)]
    story = Story(
        id=story_id, video=story_id, texts=texts, times=times, background=describe_background(episode), labels=labels
    )
    return None if get_rejection_reason(story) else story


def play_storybench(
    output_directory: PathLike,
    story_count: int,
    *,
    seed: int = 0,
    art: Art = "builtin",
    players: Sequence[str | Player] | None = None,
    workers: int | None = None,
) -> ShardFolder:
    """Write a dataset of engine stories, each in all three tasks.

    Args:
        output_directory: A new or empty directory. The same call resumes an interrupted build.
        story_count: The number of stories over all splits.
        seed: Determines the levels and the players' actions.
        art: The art pack that the dataset is rendered with by default.
        players: Players or their names. By default the built-in mix.
        workers: The number of threads, which has no effect on the output. By default one per core.

    Returns:
        The dataset.
    """
    shard_plans = plan_shards(story_count, "stories", seed, _STORIES_PER_SHARD)
    pack, resolved_players = load_art_pack(art), resolve_players(players)

    def generate_samples(shard: ShardPlan) -> Iterator[Sample]:
        stories = play_stories(seed, shard.split, shard.level_indices, resolved_players)
        for task_rows in shard.take_rows(stories):
            for task in TASKS:
                for members in task_rows[task]:
                    yield Sample(members, config=f"{ENGINE_DATASET_NAME}-{task}", progress=task == "story_gen")

    jobs = (Job(shard.split, shard.shard_index, partial(generate_samples, shard)) for shard in shard_plans)
    plan = {
        "stories": story_count,
        "seed": seed,
        "players": [player.name for player in resolved_players],
        "art": pack.digest,
        "engine": ENGINE_VERSION,
    }
    configs = [f"{ENGINE_DATASET_NAME}-{task}" for task in TASKS]
    manifest = Manifest(
        kind="stories", art=pack.name, source="engine", members=STATE_MEMBERS, plan=plan, configs=configs
    )
    return build_dataset(
        output_directory, manifest, jobs, total=story_count, workers=workers, subdirectory_writers=get_art_writers(pack)
    )
