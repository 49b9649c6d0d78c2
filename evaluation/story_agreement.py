"""Agreement between model-generated story annotations and human ones, with the statistics of the StoryBench paper."""

from pathlib import Path
from statistics import mean

from mugen_story.errors import MugenStoryError
from mugen_story.hub_datasets.stories.record_builder import RecordBuilder
from mugen_story.hub_datasets.stories.records import FPS, Record

from .captions import compute_bleu_4


def read_stories_by_id(path: str | Path) -> dict[str, Record]:
    """Read the `story_gen` records of an annotation file.

    Args:
        path: A StoryBench annotation file.

    Returns:
        The records by id.
    """
    builder = RecordBuilder([path])
    return {record.id: record for tasks in builder.records.values() for record in tasks.get("story_gen", ())}


def compare_stories(predicted: dict[str, Record], reference: dict[str, Record]) -> dict[str, float]:
    """Compare the stories that are in both collections.

    Args:
        predicted: Model-generated records by id.
        reference: Human-annotated records by id. An id's `_ms` suffix is ignored.

    Returns:
        Statistics by display name. BLEU-4 covers only the stories with equal sentence counts, and is absent if there
        are none.
    """
    pairs = [
        (predicted[id], record) for name, record in reference.items() if (id := name.removesuffix("_ms")) in predicted
    ]
    if not pairs:
        raise MugenStoryError(
            "The generated and the human annotations share no story id. Pass files of the same split."
        )
    scores: dict[str, float] = {"stories in both": len(pairs)}
    for label, records in zip(("ours", "people's"), zip(*pairs)):
        scores[f"sentences in a story, {label}"] = mean(len(record.texts) for record in records)
        scores[f"seconds in a sentence, {label}"] = mean(
            frame_count / FPS for record in records for frame_count in record.frames_per_text
        )
    aligned = [
        (prediction.texts, human.texts) for prediction, human in pairs if len(prediction.texts) == len(human.texts)
    ]
    scores["stories with as many sentences"] = len(aligned)
    if aligned:
        predictions, references = ([text for texts in column for text in texts] for column in zip(*aligned))
        scores["their BLEU-4, in percent"] = 100 * compute_bleu_4(predictions, references)
    return scores
