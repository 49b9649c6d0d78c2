"""Input checks and warnings that pipelines and processors share."""

import logging
from typing import Any

import numpy as np
import torch

from mugen_story.errors import MugenStoryError
from mugen_story.limits import MAX_VIDEO_BYTES

from .media_tokenizer import MediaTokenizer
from .modeling_utils import Array
from .tokenization_text import describe_text_tokens

logger = logging.getLogger(__name__)
MAX_SAMPLE_COUNT = 100_000


def check_output_size(sample_count: int, total_bytes: int = 0, advice: str = "Request fewer at a time.") -> None:
    """Limit the size of one call's output.

    Args:
        sample_count: The number of samples.
        total_bytes: The size of their video or audio arrays.
        advice: The last sentence of the error message.

    Raises:
        MugenStoryError: If `sample_count` exceeds `MAX_SAMPLE_COUNT`, or `total_bytes` exceeds `MAX_VIDEO_BYTES`.
    """
    if sample_count > MAX_SAMPLE_COUNT:
        raise MugenStoryError(
            f"{sample_count:,} samples are over the limit of {MAX_SAMPLE_COUNT:,} for one call. {advice}"
        )
    if total_bytes > MAX_VIDEO_BYTES:
        raise MugenStoryError(
            f"{total_bytes / 2**30:,.1f} GB of video or sound are over the limit of {MAX_VIDEO_BYTES >> 30} GB for one "
            f"call. {advice}"
        )


def resolve_alias(**arguments: Any) -> Any:
    """Select the value of an argument that has several names.

    Args:
        **arguments: The value under each name. None means that it was not passed.

    Returns:
        The value that was passed, or None.

    Raises:
        MugenStoryError: If more than one was passed.
    """
    values = [value for value in arguments.values() if value is not None]
    if len(values) > 1:
        raise MugenStoryError(f"{' and '.join(arguments)} are names of the same argument. Pass one of them.")
    return values[0] if values else None


def check_fps(fps: float | None, name: str = "fps") -> None:
    """Validate a frame rate.

    Args:
        fps: Frames per second.
        name: The parameter's name in the error message.

    Raises:
        MugenStoryError: If `fps` is None or outside [0.01, 10,000].
    """
    if fps is None or not 0.01 <= fps <= 10_000:
        raise MugenStoryError(f"{name} is {fps}. Expected the video's frame rate, from 0.01 to 10,000.")


def to_numpy(values: Any) -> np.ndarray:
    """Convert to a NumPy array, without a copy where possible.

    Args:
        values: A tensor on any device, or anything that `np.asarray` accepts.

    Returns:
        An array with the same shape and values.
    """
    return values.detach().cpu().numpy() if isinstance(values, torch.Tensor) else np.asarray(values)


def check_video(values: Any, description: str = "A video") -> np.ndarray:
    """Validate one video.

    Args:
        values: An array or a tensor.
        description: The subject of the error message.

    Returns:
        uint8 `(frame_count, height, width, 3)`.

    Raises:
        MugenStoryError: If `values` is empty, or has another dtype or shape.
    """
    video = to_numpy(values)
    if video.dtype.kind == "f":
        raise MugenStoryError(
            f"{description} is {video.dtype}, so its range is unclear. Convert it to uint8, 0 to 255."
        )
    if video.dtype != np.uint8 or video.ndim != 4 or video.shape[3] != 3 or not video.size:
        raise MugenStoryError(
            f"{description} is {video.dtype} {video.shape}. Expected uint8 (T, H, W, 3) with at least one frame."
        )
    return video


def check_tokenizer(
    modality: str, tokenizer: Any, *, expected: dict[str, Any], actual: dict[str, Any] | None = None
) -> None:
    """Check that a tokenizer is the one that a generator was trained with.

    Args:
        modality: `"text"`, `"video"` or `"audio"`.
        tokenizer: A text tokenizer, a `MediaTokenizer` or None.
        expected: The description of the tokens in the generator's config.
        actual: The description to compare. Defaults to that of one clip or text from `tokenizer`.

    Raises:
        MugenStoryError: If `tokenizer` is missing, is in float16 or differs from `expected`.
    """
    if getattr(tokenizer, "dtype", None) == torch.float16:
        raise MugenStoryError(f"The {modality} tokenizer does not run in float16. Use dtype float32 or bfloat16.")
    if actual is None:
        describe_tokens = describe_text_tokens if modality == "text" else MediaTokenizer.describe_tokens
        actual = {} if tokenizer is None else describe_tokens(tokenizer)
    if any(actual.get(key) != value for key, value in expected.items() if key != "plan"):
        raise MugenStoryError(
            f"The generator was trained with another {modality} tokenizer: it expects {expected}, and got "
            f"{actual or 'none'}. Use the tokenizer that was saved with it."
        )


def warn_if_truncated(tokenizer: Any, texts: list[str]) -> None:
    """Log one warning for each distinct text that is longer than `tokenizer.model_max_length`.

    Args:
        tokenizer: The text tokenizer.
        texts: The texts to check.
    """
    max_length = tokenizer.model_max_length
    distinct_texts = list(dict.fromkeys(texts))
    for text, ids in zip(distinct_texts, tokenizer(distinct_texts, verbose=False)["input_ids"]):
        if len(ids) > max_length:
            logger.warning("The text '%.40s…' has %d tokens, and is truncated to %d.", text, len(ids), max_length)


def warn_if_out_of_domain(tokenizer: MediaTokenizer, videos: Array, ids: torch.Tensor) -> None:
    """Log a warning if the last frame of any video reconstructs below `tokenizer.min_reconstruction_psnr`.

    Args:
        tokenizer: The tokenizer. Nothing is checked if its threshold is None.
        videos: uint8 `(batch_size, frame_count, height, width, 3)`.
        ids: The result of `tokenizer.encode(videos)`.
    """
    if (min_psnr := tokenizer.min_reconstruction_psnr) is None:
        return
    differences = tokenizer.decode(ids[:, -1:]).float() - tokenizer.as_tensor(videos)[:, -1:]
    psnr = 10 * torch.log10(255**2 / differences.square().flatten(1).mean(1).max())
    if psnr < min_psnr:
        logger.warning(
            "A video is outside the tokenizer's domain (reconstruction PSNR %.1f dB, expected at least %g dB), "
            "so the output will not match it.",
            float(psnr),
            min_psnr,
        )
