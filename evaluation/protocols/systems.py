"""The systems of a report: the ground truth, a sample directory, and baselines that calibrate its scores."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from mugen_story.errors import MugenStoryError
from mugen_story.evaluation.samples import SUFFIXES, SampleDirectory, escape_sample_id
from mugen_story.models.media_tokenizer import MediaTokenizer
from mugen_story.models.processing_mugen import MugenProcessor
from mugen_story.models.utils.devices import get_default_device
from mugen_story.video_files import FrameResizer

from .cases import Case, Cases, Media, System
from .scoring import GROUND_TRUTH

GROUND_TRUTH_SYSTEM = System(GROUND_TRUTH, lambda case_index, case, sample_index: case.reference)


def find_complete_rows(
    samples: SampleDirectory,
    ids: Sequence[str],
    *,
    has_reference: Sequence[bool] | None = None,
    allow_incomplete: bool = False,
) -> list[int]:
    """Find the rows that have all their samples and their reference video.

    Args:
        samples: The sample files.
        ids: Ids of the rows to score.
        has_reference: Whether the dataset has each row's reference video. By default it has all.
        allow_incomplete: Whether to skip incomplete rows and unmatched files instead of raising.

    Returns:
        Indices into `ids`, at least one.

    Raises:
        MugenStoryError: If no row is complete, or if anything is missing or unmatched without `allow_incomplete`.
    """
    if has_reference is None:
        has_reference = [True] * len(ids)
    indices = [index for index, id in enumerate(ids) if samples.is_complete(id) and has_reference[index]]
    alternative = "or pass --allow-incomplete to score the remaining rows."
    if not samples.files:
        example = f"{escape_sample_id(ids[0])}.0{SUFFIXES[samples.modality][0]}"
        raise MugenStoryError(
            f"{samples.directory} has no sample of these rows. Name the files like {example}, and check the split."
        )
    if samples.unmatched_files and not allow_incomplete:
        raise MugenStoryError(f"{samples.unmatched_files[0]} matches no id of this split. Remove it, {alternative}")
    if len(indices) < len(ids) and not (allow_incomplete and indices):
        index = min(set(range(len(ids))) - set(indices))
        missing_indices = set(samples.sample_indices) - set(samples.files.get(ids[index], ()))
        missing = f"sample {min(missing_indices)}" if has_reference[index] else "its reference video in the dataset"
        raise MugenStoryError(
            f"The id {ids[index]!r} lacks {missing}, and {len(indices):,} of {len(ids):,} rows are complete. "
            f"Add the missing files, {alternative}"
        )
    return indices


def create_directory_system(
    name: str, samples: SampleDirectory, fingerprints: dict[str, str] | None, soundtracks: SampleDirectory | None = None
) -> System:
    """Create the system whose outputs are read from files.

    Args:
        name: Its name in the report.
        samples: The sample files.
        fingerprints: The result of `check_sample_settings`.
        soundtracks: The audio files that accompany video `samples`, or None.

    Returns:
        The system, which is not a baseline.
    """

    def read_output(case_index: int, case: Case, sample_index: int) -> Media:
        file_index = samples.sample_indices[sample_index]  # the numbers in file names need not start at 0
        generated = {samples.modality: samples.read(case.id, file_index)}
        if soundtracks:
            generated["audio"] = soundtracks.read(case.id, file_index)
        if samples.modality == "video" and len(generated["video"]) != sum(case.frames_per_text):
            raise MugenStoryError(
                f"{samples.files[case.id][file_index]} has {len(generated['video'])} frames, "
                f"and its row has {sum(case.frames_per_text)}. "
                "A sample must contain exactly the generated frames, without the context."
            )
        return replace(case.reference, **generated)

    return System(
        name, read_output, sample_count=len(samples.sample_indices), is_baseline=False, fingerprints=fingerprints
    )


def create_transform_system(name: str, transform: Callable[[Case], dict[str, Any]]) -> System:
    """Create a baseline that modifies the reference output.

    Args:
        name: Its name in the report.
        transform: Maps a case to the `Media` fields to replace.

    Returns:
        The baseline.
    """
    return System(name, lambda case_index, case, sample_index: replace(case.reference, **transform(case)))


def create_reconstruction_system(tokenizer: MediaTokenizer) -> System:
    """Create the baseline that encodes and decodes the reference output.

    Args:
        tokenizer: A video or audio tokenizer. It is moved to the default device.

    Returns:
        The baseline "reconstruction".
    """
    torch.nn.Module.to(tokenizer, get_default_device())

    def reconstruct_reference(case: Case) -> dict[str, Any]:
        if tokenizer.modality == "audio":
            inputs = MugenProcessor.from_model_config(tokenizer.config)(audio=[case.reference.audio])["audio"]
            return {"audio": tokenizer.decode(tokenizer.encode(inputs))[0].cpu().numpy()}
        video = np.stack(list(map(FrameResizer(tokenizer.frame_size), case.reference.video)))
        # A non-causal tokenizer accepts only its configured frame count, so the video is padded and split.
        clip_length = len(video) if tokenizer.frames_per_step else tokenizer.config.frames
        padded = np.pad(video, [(0, -len(video) % clip_length), (0, 0), (0, 0), (0, 0)], "edge")
        clips = padded.reshape(-1, clip_length, *video.shape[1:])
        decoded = tokenizer.decode(tokenizer.encode(clips))[:, :clip_length]
        return {"video": decoded.flatten(0, 1)[: len(video)].cpu().numpy()}

    return create_transform_system("reconstruction", reconstruct_reference)


def freeze_last_frame(case: Case) -> dict[str, Any]:
    """Repeat the last context frame, or the last reference frame if there is no context.

    Args:
        case: The case.

    Returns:
        A static video of the reference's length, under the key "video".
    """
    last_frame = (case.reference.video if case.context is None else case.context)[-1]
    return {"video": np.repeat(last_frame[None], len(case.reference.video), 0)}


def create_baselines(
    cases: Cases, target: str, tokenizer: MediaTokenizer | None, *, with_audio: bool = False
) -> list[System]:
    """Create the standard baselines.

    Args:
        cases: The cases.
        target: The generated modality.
        tokenizer: The tokenizer of the reconstruction baseline, or None to omit it.
        with_audio: Whether shuffled videos take their audio with them.

    Returns:
        The reconstruction, a frozen frame or silence, and "shuffled prompts". That outputs the reference of the case
        `len(cases) // 2` positions later, with the video looped or truncated to the expected length.
    """

    def get_shuffled_output(case_index: int, case: Case, sample_index: int) -> Media:
        other = cases[(case_index + len(cases) // 2) % len(cases)].reference
        fields = {target: getattr(other, target)}
        if with_audio:
            fields["audio"] = other.audio
        if target == "video":
            fields["video"] = other.video.take(range(len(case.reference.video)), 0, mode="wrap")
        return replace(case.reference, **fields)

    baselines = [create_reconstruction_system(tokenizer)] if tokenizer else []
    if target == "video":
        baselines.append(create_transform_system("frozen last frame", freeze_last_frame))
    elif target == "audio":
        baselines.append(
            create_transform_system("silence", lambda case: {"audio": np.zeros_like(case.reference.audio)})
        )
    return [*baselines, System("shuffled prompts", get_shuffled_output)]
