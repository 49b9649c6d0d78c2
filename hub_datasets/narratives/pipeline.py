"""`data split-narratives`: converting a file of Video Localized Narratives to a StoryBench training file."""

import hashlib
from collections import Counter
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

import orjson

from mugen_story.errors import MAX_TEXT_CHARACTERS, MugenStoryError
from mugen_story.files import write_atomically, write_json
from mugen_story.hub_datasets.stories.annotations import DEFAULT_SOURCE_FPS, is_background, wrap_record_errors
from mugen_story.hub_datasets.stories.sources import AnnotationFile
from mugen_story.hub_datasets.stories.videos import VideoIndex
from mugen_story.limits import MAX_DURATION_SECONDS
from mugen_story.progress import create_progress_bar

from .language import Analyzer, load_spacy_analyzer
from .splitting import DEFAULT_MODEL, CaptionSplitter, find_split_error
from .timing import align_actor, parse_frame_index

# Maps a narrative to the candidate splits of each of its actors.
SplitProvider = Callable[[dict[str, Any]], list[list[str]]]
_MIN_LEMMA_RECALL = 0.7
_MAX_ACTORS, _MAX_WORDS = 100, 1000
_MAX_FRAME_COUNT = DEFAULT_SOURCE_FPS * MAX_DURATION_SECONDS
_BATCH_SIZE = 16
_COPIED_KEYS = ("vidln_id", "dataset_id", "video_id", "keyframe_names", "annotator_id")


def split_narratives(
    narratives_path: Path,
    output_path: Path,
    *,
    splits_path: Path | None = None,
    model: str = DEFAULT_MODEL,
    video_directory: Path | None = None,
    analyze: Analyzer | None = None,
) -> Counter[str]:
    """Split each actor's caption into sentences, and align them to the video with the narrator's mouse traces.

    Args:
        narratives_path: A JSON or JSON Lines file of Video Localized Narratives.
        output_path: The JSON file to write.
        splits_path: A file of precomputed splits in `llm_split*` fields. If None, `model` generates them.
        model: The directory or Hub id of the language model.
        video_directory: The source videos, for their frame rates and lengths. For a video that is unavailable, the
            rate is `DEFAULT_SOURCE_FPS` and the length is estimated from its keyframes.
        analyze: The tokenizer and tagger. By default spaCy's.

    Returns:
        The numbers of stories, dropped actors and fallbacks, by description.
    """
    source, counts = AnnotationFile(narratives_path), Counter[str]()
    videos = VideoIndex(video_directory) if video_directory else None
    analyze = analyze or load_spacy_analyzer()
    captions = _list_captions(source)
    if splits_path:
        find_splits = _load_split_provider(AnnotationFile(splits_path), counts)
    else:
        find_splits = _create_model_split_provider(captions, model=model, analyze=analyze, counts=counts)
    with write_atomically(output_path) as temporary_path, temporary_path.open("wb") as file:
        file.write(b"[")
        entries = create_progress_bar("Timing", len(captions), "video", source.iterate_records())
        for record_number, entry in enumerate(entries, 1):
            with wrap_record_errors(record_number, source):
                aligned = _align_narrative(entry, find_splits(entry), videos=videos, analyze=analyze, counts=counts)
            if aligned["actor_narratives"]:
                file.write((b",\n" if file.tell() > 1 else b"\n") + orjson.dumps(aligned))
        file.write(b"\n]\n")
    return counts


def _list_captions(source: AnnotationFile) -> list[list[str]]:
    """Validate the entire file before the slow splitting step, and return the captions of each narrative."""
    captions, ids = [], set()
    for record_number, entry in enumerate(source.iterate_records(), 1):
        with wrap_record_errors(record_number, source):
            if (narrative_id := (entry["dataset_id"], entry["vidln_id"])) in ids:
                raise MugenStoryError(
                    f"Record {record_number} of {source} repeats the vidln_id {narrative_id[1]}. Remove one."
                )
            ids.add(narrative_id)
            _check_narrative(entry)
            captions.append([actor["caption"] for actor in entry["actor_narratives"] if not is_background(actor)])
    if not captions:
        raise MugenStoryError(f"{source} has no narratives. Pass a file of Video Localized Narratives.")
    return captions


def _check_narrative(entry: dict[str, Any]) -> None:
    actors, positions = entry["actor_narratives"], [parse_frame_index(name) for name in entry["keyframe_names"]]
    if not (isinstance(entry["video_id"], str) and entry["video_id"].strip()):
        raise ValueError("video_id is not a non-empty string")
    if not positions or positions != sorted(positions) or not 0 <= positions[0] <= positions[-1] < _MAX_FRAME_COUNT:
        raise ValueError("keyframe_names must be non-empty, sorted and within the limit of an hour")
    if len(actors) > _MAX_ACTORS:
        raise ValueError(f"actor_narratives is over the limit of {_MAX_ACTORS} actors")
    for actor in actors:
        if not (isinstance(actor["actor_name"], str) and isinstance(actor["caption"], str)):
            raise ValueError("an actor_name or a caption is not a string")
        pointed_keyframes = [point["kf_idx"] for trace in actor["traces"] for point in trace]
        if not all(isinstance(index, int) for index in (*pointed_keyframes, *actor["keyframe_selection_indices"])):
            raise ValueError("a keyframe index is not an integer")
        _check_length(actor["caption"])
        _check_length(" ".join(word["referenced_word"] for word in actor["time_alignment"]))


def _check_length(text: str) -> str:
    """Return `text` if its length is within the limits. Matching lemmas takes at least quadratic time."""
    if len(text.split()) > _MAX_WORDS or len(text) > MAX_TEXT_CHARACTERS:
        raise ValueError(f"a text is over the limit of {_MAX_WORDS:,} words or {MAX_TEXT_CHARACTERS:,} characters")
    return text


def _load_split_provider(source: AnnotationFile, counts: Counter[str]) -> SplitProvider:
    splits_by_id = {}
    for record_number, entry in enumerate(source.iterate_records(), 1):
        with wrap_record_errors(record_number, source):
            if entry["vidln_id"] in splits_by_id:
                raise MugenStoryError(
                    f"Record {record_number} of {source} repeats the vidln_id {entry['vidln_id']}. Remove one."
                )
            splits_by_id[entry["vidln_id"]] = [
                (actor["actor_name"].strip(), _read_actor_splits(actor)) for actor in entry["actor_narratives"]
            ]

    def find_splits(entry: dict[str, Any]) -> list[list[str]]:
        actors, stored_splits = entry["actor_narratives"], splits_by_id.get(entry["vidln_id"], [])
        if [name for name, _ in stored_splits] != [actor["actor_name"].strip() for actor in actors]:
            raise MugenStoryError(
                f"{source} has no splits for the actors of vidln_id {entry['vidln_id']!r:.60}. "
                "Pass the splits of the same dataset."
            )
        candidates = [[split for split in splits if split.strip(". ")] for _, splits in stored_splits]
        counts["empty splits, replaced by sentence boundaries"] += candidates.count([])
        return [splits or [actor["caption"]] for splits, actor in zip(candidates, actors)]

    return find_splits


def _read_actor_splits(actor: dict[str, Any]) -> list[str]:
    splits = (_check_length(actor[key]) for key in sorted(actor) if key.startswith("llm_split"))
    return [split.removeprefix(".").replace(". .", ".") for split in splits]


def _create_model_split_provider(
    captions: list[list[str]], *, model: str, analyze: Analyzer, counts: Counter[str]
) -> SplitProvider:
    """Split all captions with `model`. Each batch is cached on disk, so an interrupted run resumes."""
    from huggingface_hub import cached_assets_path

    load_splitter = cache(lambda: CaptionSplitter(model))
    model_files = [(file.name, file.stat().st_size, file.stat().st_mtime_ns) for file in sorted(Path(model).glob("*"))]
    unique_captions = sorted(
        {caption for narrative_captions in captions for caption in narrative_captions},
        key=lambda text: (len(text), text),
    )
    answers: dict[str, str] = {}
    with create_progress_bar("Splitting", len(unique_captions), "caption") as progress_bar:
        for start in range(0, len(unique_captions), _BATCH_SIZE):
            batch = unique_captions[start : start + _BATCH_SIZE]
            cache_key = hashlib.sha256(orjson.dumps([model, model_files, batch])).hexdigest()
            if not (path := cached_assets_path("mugen-story", "splits") / f"{cache_key}.json").exists():
                write_json(path, load_splitter()(batch))
            answers |= zip(batch, orjson.loads(path.read_bytes()))
            progress_bar.update(len(batch))

    def choose_split(actor: dict[str, Any]) -> str:
        caption = actor["caption"]
        if is_background(actor):
            return caption
        if error := find_split_error(caption, answers[caption], analyze):
            counts[f"splits replaced by sentence boundaries, because the model {error} words"] += 1
        return caption if error else answers[caption]

    return lambda entry: [[choose_split(actor)] for actor in entry["actor_narratives"]]


def _align_narrative(
    entry: dict[str, Any],
    splits: list[list[str]],
    *,
    videos: VideoIndex | None,
    analyze: Analyzer,
    counts: Counter[str],
) -> dict[str, Any]:
    keyframe_names = entry["keyframe_names"]
    positions = [parse_frame_index(name) for name in keyframe_names]
    timing = videos and videos.get_timing(entry["video_id"])
    if timing and round(timing.seconds * timing.fps) > positions[-1]:
        fps, frame_count = timing.fps, round(timing.seconds * timing.fps)
    else:  # keyframes are evenly spaced, so the last is as far from the end as the first is from the start
        fps, frame_count = DEFAULT_SOURCE_FPS, positions[-1] + max(positions[0], 1)
        counts[f"narratives without their whole video, timed from their key frames at {DEFAULT_SOURCE_FPS} fps"] += 1
    actors = []
    for index, (actor, candidate_splits) in enumerate(zip(entry["actor_narratives"], splits)):
        alignment = align_actor(
            actor, candidate_splits, keyframe_positions=positions, frame_count=frame_count, analyze=analyze
        )
        is_story = not is_background(actor)
        if not actor["caption"].strip():
            counts["actors dropped because their caption is empty"] += 1
        elif is_story and alignment.lemma_recall < _MIN_LEMMA_RECALL:
            counts["actors dropped because their split carries under 70% of the lemmas"] += 1
        elif is_story and len(alignment.spans[0]) < int(fps):
            counts["actors dropped because their first sentence is under 1 s"] += 1
        else:
            counts["stories"] += is_story
            is_unsplit = is_story and len(alignment.spans) == 1
            actors.append(
                {
                    "actor_name": actor["actor_name"].strip(),
                    "actor_index": index,
                    "caption": actor["caption"],
                    "caption_lm": alignment.split,
                    "caption_lm_lemma_perc": alignment.lemma_recall,
                    "captions_lm_merge_tok": [actor["caption"]] if is_unsplit else alignment.sentences,
                    "captions_lm_merge_kfs": [keyframe_names[keyframe] for keyframe in alignment.keyframes],
                    "captions_lm_merge_frames": [list(span) for span in alignment.spans],
                }
            )
    return {key: entry.get(key) for key in _COPIED_KEYS} | {"fps": fps, "actor_narratives": actors}
