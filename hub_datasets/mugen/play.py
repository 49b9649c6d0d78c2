"""Generates datasets by playing levels with the engine."""

import hashlib
import random
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from itertools import islice
from typing import NamedTuple, TypeVar

from mugen_story.errors import MugenStoryError, check_choice, check_count
from mugen_story.files import PathLike
from mugen_story.hub_datasets.art.packs import Art, load_art_pack
from mugen_story.hub_datasets.episode import Episode
from mugen_story.hub_datasets.game.events import find_sound_triggers
from mugen_story.hub_datasets.game.level import Level
from mugen_story.hub_datasets.game.players import PLAYERS, Player
from mugen_story.hub_datasets.game.rules import CLIP_FRAMES, ENGINE_VERSION
from mugen_story.hub_datasets.shards.dataset import ShardFolder
from mugen_story.hub_datasets.shards.manifest import Manifest
from mugen_story.hub_datasets.shards.writer import ROWS_PER_SHARD, Job, Sample, build_dataset

from .samples import STATE_MEMBERS, get_art_writers, make_members
from .visibility import find_visible_entities

_Row = TypeVar("_Row")

MAX_ROWS = 10_000_000
# A level's seed modulo 16 determines its split in every dataset and stream, so the splits never share a level.
_SEED_RESIDUES = {"train": range(14), "validation": range(14, 15), "test": range(15, 16)}
_LEVELS_PER_SHARD = 8192
_MAX_EMPTY_LEVELS = 500  # The limit on consecutive levels that yield no row.
_DOWNSAMPLING_FACTOR = 5  # Downsampling retains one in this many clips that show only Mugen and coins.


class ShardPlan(NamedTuple):
    """The contents of one shard of a generated dataset.

    Args:
        split: "train", "validation" or "test".
        shard_index: Index of the shard within its split.
        level_indices: The levels that are reserved for the shard. They are played in order until it is full.
        row_count: Number of rows to write.
    """

    split: str
    shard_index: int
    level_indices: range
    row_count: int

    def take_rows(self, rows: Iterable[_Row]) -> Iterator[_Row]:
        """Limit the rows of the shard's levels to `row_count`.

        Args:
            rows: The rows of `level_indices`.

        Yields:
            The first `row_count` rows.

        Raises:
            MugenStoryError: If there are fewer.
        """
        yielded_count = 0
        for row in islice(rows, self.row_count):
            yielded_count += 1
            yield row
        if yielded_count < self.row_count:
            raise MugenStoryError(
                f"The {len(self.level_indices):,} levels of {self.split} shard {self.shard_index} gave only "
                f"{yielded_count} of its {self.row_count} rows. Request fewer rows, or add other players."
            )


def resolve_players(players: Sequence[str | Player] | None) -> list[Player]:
    """Resolve a `players` argument.

    Args:
        players: Names of built-in players, or `Player` objects. None or an empty sequence selects all built-in players.

    Returns:
        The players.
    """
    selected = [players] if isinstance(players, str) else players or list(PLAYERS)
    for player in selected:
        if isinstance(player, str):
            check_choice("player", player, PLAYERS)
    return [PLAYERS[player] if isinstance(player, str) else player for player in selected]


def _hash_values(*values: object) -> int:
    return int.from_bytes(hashlib.sha256(repr(values).encode()).digest()[:8])


def compute_level_seed(seed: int, split: str, level_index: int) -> int:
    """Map a level index to a level seed. Within a split, distinct indices give distinct seeds.

    Args:
        seed: The dataset's seed.
        split: "train", "validation" or "test".
        level_index: Index of the level within the split.

    Returns:
        An unsigned 32-bit seed.
    """
    residues = _SEED_RESIDUES[split]
    # The multiplier is prime, so this affine map is a permutation.
    shuffled = (level_index * 2_654_435_761 + _hash_values(int(seed), split)) % (len(residues) << 28)
    return shuffled // len(residues) * 16 + residues[shuffled % len(residues)]


def cut_clips(level: Episode) -> list[Episode]:
    """Cut a level into consecutive 96-frame clips from a seeded random offset, as the original dataset does.

    Args:
        level: A complete level.

    Returns:
        The clips, or an empty list if the level is too short or has no coin, stomp or death.
    """
    triggers = find_sound_triggers(level.frames)
    if len(level) < CLIP_FRAMES or not any(triggers[name].any() for name in ("killed", "coin", "stomp")):
        return []
    first_frame = random.Random(level.level_seed).randint(0, min(CLIP_FRAMES, len(level) - CLIP_FRAMES))
    return [
        level[start : start + CLIP_FRAMES] for start in range(first_frame, len(level) - CLIP_FRAMES + 1, CLIP_FRAMES)
    ]


def play_level(seed: int, split: str, level_index: int, players: Sequence[Player]) -> tuple[Player, Episode]:
    """Generate and play one level of a dataset.

    Args:
        seed: The dataset's seed.
        split: "train", "validation" or "test".
        level_index: Index of the level within the split.
        players: The candidates. A hash of the level's seed selects one.

    Returns:
        The selected player and its episode.
    """
    level = Level.from_seed(compute_level_seed(seed, split, level_index))
    player = players[_hash_values(level.seed) % len(players)]
    return player, Episode.from_actions(level, player.play(level))


def plan_shards(row_count: int, kind: str, seed: int, rows_per_shard: int) -> Iterator[ShardPlan]:
    """Divide rows into shards: 90% for training, and 5% each for validation and test.

    Args:
        row_count: Total number of rows. With fewer than 3, all are for training.
        kind: What a row is called in the error message, such as "clips".
        seed: The dataset's seed, which is only validated.
        rows_per_shard: Maximum number of rows in a shard.

    Returns:
        An iterator over the shards. The arguments are validated before it is returned.
    """
    check_count(f"The number of {kind}", row_count, 1, MAX_ROWS)
    check_count("seed", seed, 0, 2**63 - 1)
    held_out_count = max(row_count // 20, 1) if row_count >= 3 else 0
    split_sizes = {"train": row_count - 2 * held_out_count, "validation": held_out_count, "test": held_out_count}
    return (
        ShardPlan(
            split=split,
            shard_index=shard_index,
            level_indices=range(shard_index * _LEVELS_PER_SHARD, (shard_index + 1) * _LEVELS_PER_SHARD),
            row_count=min(rows_per_shard, split_size - first_row),
        )
        for split, split_size in split_sizes.items()
        for shard_index, first_row in enumerate(range(0, split_size, rows_per_shard))
    )


def play_samples(
    seed: int, split: str, level_indices: Iterable[int], players: Sequence[Player], whole_levels: bool
) -> Iterator[Sample]:
    """Play levels and yield their rows.

    Args:
        seed: The dataset's seed.
        split: "train", "validation" or "test".
        level_indices: The levels to play.
        players: The candidate players.
        whole_levels: Whether each row is a complete level instead of a clip.

    Yields:
        Samples. Those that downsampling removes are flagged `thinned` in training, and omitted from the other splits.

    Raises:
        MugenStoryError: If more than 500 consecutive levels yield no row.
    """
    empty_level_count = 0
    for level_index in level_indices:
        player, level_episode = play_level(seed, split, level_index, players)
        empty_level_count += 1
        unsigned_seed = level_episode.level_seed % 2**32
        for episode in [level_episode] if whole_levels else cut_clips(level_episode):
            first_frame, last_frame = episode.frames["frame_id"][[0, -1]].tolist()
            has_only_coins = find_visible_entities(episode) <= {"mugen", "coin"}
            is_thinned = has_only_coins and _hash_values(unsigned_seed, first_frame) % _DOWNSAMPLING_FACTOR != 0
            if split == "train" or not is_thinned:
                empty_level_count = 0
                sample_id = f"{player.name}_level_{unsigned_seed}_frames_{first_frame:04d}_to_{last_frame:04d}"
                members = make_members(
                    sample_id, episode, player=player.name, auto_text=episode.describe(), manual_texts=[]
                )
                yield Sample(members, is_thinned)
        if empty_level_count > _MAX_EMPTY_LEVELS:
            raise MugenStoryError(
                f"The players {', '.join(player.name for player in players)} produced no clip in {empty_level_count} "
                "consecutive levels. A level needs a coin, a stomp or a death. Add other players."
            )


def play_dataset(
    path: PathLike,
    rows: int,
    seed: int = 0,
    art: Art = "builtin",
    players: Sequence[str | Player] | None = None,
    whole_levels: bool = False,
    workers: int | None = None,
) -> ShardFolder:
    """Generate a dataset. The output is a deterministic function of the arguments.

    Args:
        path: The output directory.
        rows: Number of clips or levels, over all splits.
        seed: Selects the levels.
        art: "builtin", "official", or the path of an art directory, which is copied into the dataset.
        players: Names of built-in players, or `Player` objects. Defaults to all built-in players.
        whole_levels: Whether each row is a complete level instead of a 96-frame clip.
        workers: Number of threads, or None for the default.

    Returns:
        The dataset.
    """
    kind = "levels" if whole_levels else "clips"
    shards = plan_shards(rows, kind, seed, ROWS_PER_SHARD)
    pack, resolved_players = load_art_pack(art), resolve_players(players)

    def generate_samples(shard: ShardPlan) -> Iterator[Sample]:
        samples = play_samples(seed, shard.split, shard.level_indices, resolved_players, whole_levels)
        return shard.take_rows(samples)

    jobs = (Job(shard.split, shard.shard_index, partial(generate_samples, shard)) for shard in shards)
    plan = {
        "rows": rows,
        "seed": seed,
        "players": [player.name for player in resolved_players],
        "art": pack.digest,
        "engine": ENGINE_VERSION,
    }
    manifest = Manifest(kind=kind, art=pack.name, source="engine", members=STATE_MEMBERS, plan=plan)
    return build_dataset(path, manifest, jobs, total=rows, workers=workers, subdirectory_writers=get_art_writers(pack))
