"""The interfaces through which pipelines use a generator, whatever its architecture."""

from collections.abc import Callable, Sequence
from dataclasses import asdict
from typing import Any, ClassVar

from transformers import GenerationConfig, GenerationMixin

from .modeling_utils import Array, MugenModel
from .utils.sampling import SAMPLING_FIELDS, Sampling

_GENERATION_OPTIONS = ("do_sample", *SAMPLING_FIELDS, "num_return_sequences")
# These have no effect on a target of fixed length, or are metadata.
_IGNORED_OPTIONS = ("bos_token_id", "eos_token_id", "pad_token_id", "use_cache", "transformers_version")


class TokenGenerator(MugenModel, GenerationMixin):  # type: ignore[misc]
    """Base class of the models with a `generation_config`, which is saved with them. By default they sample."""

    def post_init(self) -> None:
        """Initialize the weights and the generation config."""
        super().post_init()
        self.set_default_sampling(Sampling())

    def adjust_generation_fn(self, *args: Any, **kwargs: Any) -> None:
        """Load the generation config with the `args` and `kwargs` of `from_pretrained`, if there is one."""
        super().adjust_generation_fn(*args, **kwargs)  # type: ignore[misc]
        if self.generation_config._from_model_config:
            self.set_default_sampling(Sampling())

    def set_default_sampling(self, sampling: Sampling) -> None:
        """Replace `generation_config`.

        Args:
            sampling: The settings that `generate` uses by default.
        """
        changed = {name: value for name, value in asdict(sampling).items() if value != getattr(Sampling, name)}
        self.generation_config = GenerationConfig(do_sample=True, **changed)

    def resolve_generation_options(
        self, generation_config: GenerationConfig | None, options: dict[str, Any]
    ) -> tuple[Sampling, int]:
        """Merge the settings of a call to `generate` over those of `self.generation_config`.

        Args:
            generation_config: The call's config, if it has one.
            options: The call's keyword arguments, which take precedence. None means unset.

        Returns:
            The sampling settings, and `num_return_sequences`.

        Raises:
            ValueError: If an unsupported option is set to another value than transformers' default.
        """
        configs = [config.to_dict() for config in (self.generation_config, generation_config) if config is not None]
        settings = {
            name: value for source in (*configs, options) for name, value in source.items() if value is not None
        }
        defaults = GenerationConfig._get_default_generation_params()
        for name, value in settings.items():
            is_supported = name in _GENERATION_OPTIONS or name in _IGNORED_OPTIONS or name.startswith("_")
            is_default = name != "max_length" and value == defaults.get(name, False)
            if not is_supported and not (is_default and hasattr(self.generation_config, name)):
                raise ValueError(
                    f"generate does not support {name}={value!r}. The output has a fixed length, and the options are "
                    f"{', '.join(_GENERATION_OPTIONS)}. For another rule, pass a logits_processor."
                )
        sequence_count = settings.get("num_return_sequences", 1)
        if not isinstance(sequence_count, int) or sequence_count < 1:
            raise ValueError(f"num_return_sequences must be a positive integer, got {sequence_count!r}.")
        if not settings.get("do_sample", True):
            settings["temperature"] = 0
        return Sampling(**{name: settings[name] for name in SAMPLING_FIELDS if name in settings}), sequence_count


class ClipGenerator(TokenGenerator):
    """A generator for `MugenPipeline`: it maps the token ids of one modality to those of another.

    Its config has `modalities` and `directions`, as documented in `MugenGPTConfig`.
    """

    @property
    def fastest_precision(self) -> str:
        """The `precision` at which `generate` is fastest on the model's current device."""
        return "float32"

    def generate(
        self,
        input_ids: Array,
        *,
        direction: str | None = None,
        sampling: Sampling | None = None,
        seed: int | Sequence[int] | None = None,
        precision: str | None = None,
        on_token: Callable[[], Any] = lambda: None,
    ) -> Any:
        """Sample target token ids for a batch of source token ids.

        Args:
            input_ids: Integer `(batch_size, *source_grid)` or `(batch_size, prod(source_grid))`.
            direction: One of `config.directions`, such as `"text->video"`. May be None if there is only one.
            sampling: Settings that replace those of `generation_config`.
            seed: Sample `i` uses `seed + i`, or entry `i` of a list. None selects a random seed.
            precision: `"float32"`, `"bfloat16"` or `"int8"`.
            on_token: Called after each step, to report progress.

        Returns:
            int64 `(batch_size, *target_grid)`.
        """
        raise NotImplementedError

    def count_steps(self, modality: str, sample_count: int) -> int:
        """Count the calls that `generate` makes to `on_token`.

        Args:
            modality: The target modality.
            sample_count: The batch size.

        Returns:
            The number of calls.
        """
        raise NotImplementedError


class StoryGenerator(TokenGenerator):
    """A generator for `StoryPipeline`: it extends a video sentence by sentence. Its config has `fps`.

    Attributes:
        story_backend: `"module:Class"` of the `StoryBackend` that runs this model. It is a string because an import
            statement would make the backend's dependencies a requirement of the remote code in every checkpoint.
        supports_real_video: False if the architecture can represent only frames of the game.
    """

    story_backend: ClassVar[str]
    supports_real_video: ClassVar[bool] = True
