"""`MugenPipeline`: generate a clip's video, audio or text from one of the other two."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import torch
from transformers import PreTrainedTokenizerFast

from mugen_story.errors import MugenStoryError, check_choice, check_count, check_prompts
from mugen_story.files import PathLike
from mugen_story.media import SAMPLE_RATE
from mugen_story.progress import create_progress_bar

from ..generation_utils import ClipGenerator
from ..gpt.generation_gpt import PRECISIONS
from ..media_tokenizer import MediaTokenizer
from ..processing_mugen import MugenProcessor
from ..tokenization_text import decode_texts, encode_texts
from ..utils.devices import has_fast_bfloat16
from ..utils.sampling import SAMPLING_FIELDS, Sampling
from ..validation import check_output_size, check_tokenizer, resolve_alias, warn_if_out_of_domain, warn_if_truncated
from .pipeline_utils import BasePipeline, Generators, resolve_call_seeds

_MEDIA_MODALITIES = ("video", "audio")


@dataclass
class MugenPipelineOutput:
    """Output of `MugenPipeline`. A modality that was not generated is None.

    Args:
        tokens: The token ids of the requested modality, int64 `(batch_size, *grid)`, counted from 0.
        video: uint8 `(batch_size, frame_count, height, width, 3)`.
        audio: float32 `(batch_size, sample_count)` at 22,050 Hz.
        text: One caption per sample.
    """

    tokens: np.ndarray
    video: np.ndarray | None = None
    audio: np.ndarray | None = None
    text: list[str] | None = None


@dataclass(frozen=True, kw_only=True)
class _CallSettings:
    sampling_overrides: dict[str, Any]
    seeds: list[int]
    precision: str
    batch_size: int
    show_progress: bool


class MugenPipeline(BasePipeline):
    """Encodes the input, samples the output's tokens with a generator, and decodes them.

    The sampling settings are saved with the pipeline, as its defaults for video and audio.

    Args:
        generator: The model that maps source tokens to target tokens.
        text_tokenizer: Required if the generator has the text modality.
        video_tokenizer: Required if the generator has the video modality.
        audio_tokenizer: Required if the generator has the audio modality.
        temperature: The softmax temperature. 0 is greedy decoding.
        top_k: The number of most probable tokens to sample from. 0 disables the filter.
        top_p: The cumulative probability for nucleus sampling. 1 disables the filter.
        guidance_scale: The scale of classifier-free guidance. 1 disables it.
        audio_peak: The amplitude at which generated audio is clipped.
    """

    generator_class = ClipGenerator
    description = "generator"
    saved_settings = (*SAMPLING_FIELDS, "audio_peak")
    _optional_components: ClassVar[list[str]] = ["text_tokenizer", "video_tokenizer", "audio_tokenizer"]
    generator: ClipGenerator
    text_tokenizer: PreTrainedTokenizerFast
    video_tokenizer: MediaTokenizer
    audio_tokenizer: MediaTokenizer

    def __init__(
        self,
        generator: ClipGenerator,
        text_tokenizer: PreTrainedTokenizerFast | None = None,
        video_tokenizer: MediaTokenizer | None = None,
        audio_tokenizer: MediaTokenizer | None = None,
        temperature: float = 1.0,
        top_k: int = 100,
        top_p: float = 0.9,
        guidance_scale: float = 1.0,
        audio_peak: float = 1.0,
    ) -> None:
        super().__init__()
        self.register_modules(
            generator=generator,
            text_tokenizer=text_tokenizer,
            video_tokenizer=video_tokenizer,
            audio_tokenizer=audio_tokenizer,
        )
        self.register_to_config(
            temperature=temperature, top_k=top_k, top_p=top_p, guidance_scale=guidance_scale, audio_peak=audio_peak
        )
        self._check_tokenizers()

    def save_pretrained(self, save_directory: PathLike, **kwargs: Any) -> None:
        """Save the pipeline, with a processor beside each media tokenizer.

        Args:
            save_directory: The output directory.
            **kwargs: `remote_code`, or the options of `PublishingMixin.save_pretrained`.
        """
        super().save_pretrained(save_directory, **kwargs)
        for modality in _MEDIA_MODALITIES:
            if modality in self.generator.config.modalities:
                self.create_processor(modality).save_pretrained(Path(save_directory, f"{modality}_tokenizer"))

    @property
    def fps(self) -> float:
        """The frame rate of generated video."""
        return self.video_tokenizer.config.fps

    @property
    def fastest_precision(self) -> str:
        """The default `precision` for the generator on its current device."""
        return self.generator.fastest_precision

    def create_processor(self, modality: str) -> MugenProcessor:
        """Create the processor that converts inputs to a tokenizer's size and rate.

        Args:
            modality: `"video"` or `"audio"`.

        Returns:
            A new processor.
        """
        processor = MugenProcessor.from_model_config(self._get_tokenizer(modality).config)
        if self.generator.config.art == "none":  # a generator for real video may still use the game's tokenizer
            processor.crop = True
        return processor

    def __call__(
        self,
        text: str | Sequence[str] | None = None,
        video: Any = None,
        audio: Any = None,
        output: str | None = None,
        seed: int | Sequence[int] | None = None,
        temperature: float | None = None,
        top_k: int | None = None,
        top_p: float | None = None,
        guidance_scale: float | None = None,
        precision: str | None = None,
        soundtrack: bool = True,
        fps: float | None = None,
        sample_rate: int = SAMPLE_RATE,
        batch_size: int = 16,
        progress: bool = True,
        *,
        prompt: str | Sequence[str] | None = None,
        generator: Generators | None = None,
    ) -> MugenPipelineOutput:
        """Generate one sample for each input. Pass exactly one of `text`, `video` and `audio`.

        Captions use no guidance unless `guidance_scale` is passed. As in the paper, they are decoded greedily unless
        `temperature`, `top_k` or `top_p` is passed.

        Args:
            text: One prompt or a batch.
            video: One or a batch of files or uint8 `(frame_count, height, width, 3)` arrays, of any size and rate.
            audio: One or a batch of files or waveforms, of any rate.
            output: `"video"`, `"audio"` or `"text"`. Defaults to video, or to the only output for this input.
            seed: Sample `i` uses `seed + i`, or entry `i` of a list. None selects a random seed.
            temperature: Overrides the pipeline's default.
            top_k: Overrides the pipeline's default.
            top_p: Overrides the pipeline's default.
            guidance_scale: Overrides the pipeline's default.
            precision: `"float32"`, `"bfloat16"` or `"int8"`. Defaults to `fastest_precision`.
            soundtrack: Whether to also generate audio for text-to-video, if the generator supports video-to-audio.
            fps: The frame rate of arrays in `video`.
            sample_rate: The sample rate of arrays in `audio`, in Hz.
            batch_size: The number of samples that are generated at a time.
            progress: Whether to show a progress bar.
            prompt: diffusers' name for `text`.
            generator: A `torch.Generator`, or one for each sample, as an alternative to `seed`.

        Returns:
            The generated samples.

        Raises:
            MugenStoryError: If an argument is invalid, or the generator does not support the direction.
        """
        text = resolve_alias(text=text, prompt=prompt)
        sources = [name for name, value in (("text", text), ("video", video), ("audio", audio)) if value is not None]
        if len(sources) != 1:
            raise MugenStoryError(
                f"Expected exactly one of text, video and audio, got {' and '.join(sources) or 'no input'}."
            )
        source, device = sources[0], self.generator.device
        precision = precision or self.fastest_precision
        output = self._resolve_output(source, output)
        check_choice("precision", precision, PRECISIONS)
        check_count("batch_size", batch_size, 1, 4096)
        self._check_tokenizers()
        overrides = {"temperature": temperature, "top_k": top_k, "top_p": top_p, "guidance_scale": guidance_scale}
        supports_soundtrack = (source, output) == ("text", "video") and "video->audio" in self._directions
        uses_autocast = precision != "float32" and has_fast_bfloat16(device)
        try:
            if text is not None:
                prompts = check_prompts(text)
                self._check_output_size(len(prompts), output)
                warn_if_truncated(self.text_tokenizer, prompts)
                source_ids = encode_texts(self.text_tokenizer, prompts)
            else:
                (media,) = self.create_processor(source)(video, audio, fps=fps, sample_rate=sample_rate).values()
                self._check_output_size(len(media), output)
            with torch.autocast(device.type, torch.bfloat16, enabled=uses_autocast):
                if text is None:
                    source_ids = self._get_tokenizer(source).encode(media)
                    warn_if_out_of_domain(self._get_tokenizer(source), media, source_ids)
                settings = _CallSettings(
                    sampling_overrides={name: value for name, value in overrides.items() if value is not None},
                    seeds=resolve_call_seeds(seed, generator, len(source_ids)),
                    precision=precision,
                    batch_size=batch_size,
                    show_progress=progress,
                )
                ids = {output: self._sample_ids(source_ids, source=source, target=output, settings=settings)}
                if soundtrack and supports_soundtrack:
                    ids["audio"] = self._sample_ids(ids["video"], source="video", target="audio", settings=settings)
                decoded = {modality: self._decode_ids(modality, values) for modality, values in ids.items()}
        except ValueError as error:  # models also run as remote code, so they cannot raise this package's error
            raise MugenStoryError(str(error)) from error
        return MugenPipelineOutput(tokens=ids[output].cpu().numpy(), **decoded)

    @property
    def _directions(self) -> Sequence[str]:
        return self.generator.config.directions

    def _get_tokenizer(self, modality: str) -> MediaTokenizer:
        return getattr(self, f"{modality}_tokenizer")

    def _check_tokenizers(self) -> None:
        for modality, expected in self.generator.config.modalities.items():
            check_tokenizer(modality, self._get_tokenizer(modality), expected=expected)

    def _check_output_size(self, sample_count: int, output: str) -> None:
        bytes_per_sample = 0 if output == "text" else self.create_processor(output).get_clip_byte_count(output)
        check_output_size(sample_count, sample_count * bytes_per_sample)

    def _resolve_output(self, source: str, output: str | None) -> str:
        outputs = [direction.split("->")[1] for direction in self._directions if direction.startswith(f"{source}->")]
        if output is None and "video" in outputs:
            return "video"
        if output is None and len(outputs) > 1:
            raise MugenStoryError(f"output is required: this model generates {' or '.join(outputs)} from {source}.")
        if not outputs or output not in (None, *outputs):
            requested = f"{source}->{output}" if output else f"{source} input"
            raise MugenStoryError(
                f"This model was not trained for {requested}. Choose from: {', '.join(self._directions)}."
            )
        return output or outputs[0]

    def _resolve_sampling(self, target: str, overrides: dict[str, Any]) -> Sampling:
        defaults = {name: self.config[name] for name in SAMPLING_FIELDS}
        if target == "text":
            defaults["guidance_scale"] = 1
            if overrides.keys().isdisjoint(("temperature", "top_k", "top_p")):
                defaults["top_k"] = 1
        return Sampling(**defaults | overrides)

    def _sample_ids(
        self, source_ids: torch.Tensor, *, source: str, target: str, settings: _CallSettings
    ) -> torch.Tensor:
        sampling, seeds = self._resolve_sampling(target, settings.sampling_overrides), settings.seeds
        batches = [slice(start, start + settings.batch_size) for start in range(0, len(seeds), settings.batch_size)]
        step_count = sum(self.generator.count_steps(target, len(seeds[batch])) for batch in batches)
        with create_progress_bar(f"Sampling {target}", step_count, "step", enabled=settings.show_progress) as bar:
            outputs = [
                self.generator.generate(
                    source_ids[batch],
                    direction=f"{source}->{target}",
                    sampling=sampling,
                    seed=seeds[batch],
                    precision=settings.precision,
                    on_token=bar.update,
                )
                for batch in batches
            ]
        return torch.cat(outputs)

    def _decode_ids(self, modality: str, ids: torch.Tensor) -> Any:
        if modality == "text":
            return decode_texts(self.text_tokenizer, ids)
        media = self._get_tokenizer(modality).decode(ids).cpu().numpy()
        return media.clip(-self.config["audio_peak"], self.config["audio_peak"]) if modality == "audio" else media
