"""Loading of the frame windows that MaskGiT and C-ViViT train on, from one or more datasets."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from torch.utils.data import ConcatDataset

from mugen_story.errors import MugenStoryError
from mugen_story.files import PathLike
from mugen_story.hub_datasets.clips.loading import open_clip_source
from mugen_story.hub_datasets.clips.windows import ClipWindows
from mugen_story.hub_datasets.shards.dataset import ShardFolder, open_dataset
from mugen_story.hub_datasets.stories.windows import StoryWindows
from mugen_story.models.configuration_utils import get_height_width
from mugen_story.models.maskgit.configuration_maskgit import MaskGiTConfig
from mugen_story.training.data_settings import as_list
from mugen_story.video_files import Size

WINDOW_SETTINGS: dict[str, Any] = {"art": None, "datasets": None, "also": None}
_DATASET_ADVICE = "Pass the output of `data stories`, or of an import."


@dataclass(frozen=True, kw_only=True)
class WindowShape:
    """The dimensions of a window.

    Args:
        size: The `(height, width)` of a frame.
        fps: The frame rate.
        context_frames: The number of frames that condition the model.
        new_frames: The number of frames after the context.
    """

    size: Size
    fps: float
    context_frames: int
    new_frames: int


class WindowDataset(ConcatDataset[Any]):
    """The `Window`s of one or more datasets."""

    def sample_texts(self, count: int = 20_000) -> list[str]:
        """Collect a corpus for a text tokenizer, without reading frames.

        Args:
            count: The maximum number of windows to read from each dataset.

        Returns:
            The texts of those windows.
        """
        datasets: list[Any] = self.datasets
        return [text for dataset in datasets for text in dataset.sample_texts(count)]


def load_story_windows(
    path: PathLike | ShardFolder,
    split: str = "train",
    *,
    size: int | Sequence[int],
    fps: float = MaskGiTConfig.fps,
    context_frames: int = MaskGiTConfig.context_frames,
    new_frames: int = MaskGiTConfig.new_frames,
    paraphrases: float = 0.5,
    revision: str | None = None,
    token: str | bool | None = None,
) -> WindowDataset:
    """Load every fixed-length window of a split, with its sentence, to train a `MaskGiT` or a `CViViT`.

    Args:
        path: Stories, game clips or imported videos: a directory or a Hub id.
        split: "train", "validation" or "test".
        size: The video tokenizer's side length or `(height, width)`.
        fps, context_frames, new_frames: As in `MaskGiTConfig`, with the same defaults.
        paraphrases: The probability that a game story's sentence is paraphrased.
        revision, token: As for `load_mugen`.

    Returns:
        A map-style dataset. An item has the attributes `video`, uint8 `(context_frames + new_frames, height, width,
        3)`, and `text`, which describes the new frames. `sample_texts()` returns a corpus for a text tokenizer.
    """
    shape = WindowShape(size=get_height_width(size), fps=fps, context_frames=context_frames, new_frames=new_frames)
    settings = WINDOW_SETTINGS | {"paraphrases": paraphrases}
    return load_windows(open_dataset(path, revision, token), split, settings=settings, shape=shape, require_text=True)


def load_windows(
    data: ShardFolder,
    split: str,
    *,
    settings: dict[str, Any],
    shape: WindowShape,
    return_sprite_mask: bool = False,
    require_text: bool = False,
) -> WindowDataset:
    """Concatenate the windows of `data` and of each dataset in `settings["also"]`, all with equal weight.

    Args:
        data: The main dataset: stories, game clips or imported videos.
        split: The split to load from each dataset.
        settings: The keys of `WINDOW_SETTINGS` and, optionally for stories, `unsplit` and `paraphrases`.
        shape: The dimensions of a window.
        return_sprite_mask: Whether windows of game frames include a mask of the sprites' pixels.
        require_text: Whether to exclude clips without a caption.

    Returns:
        A dataset of `Window`s.

    Raises:
        MugenStoryError: If there are none.
    """
    options: dict[str, Any] = {
        "size": shape.size,
        "fps": shape.fps,
        "context_frames": shape.context_frames,
        "new_frames": shape.new_frames,
        "return_sprite_mask": return_sprite_mask,
    }
    story_options = {name: settings[name] for name in ("art", "unsplit", "paraphrases") if name in settings}

    def open_windows(dataset: ShardFolder, dataset_names: list[str] | None = None) -> Any:
        if dataset.manifest.kind == "stories":
            return StoryWindows(dataset, split, datasets=dataset_names, **options, **story_options)
        dataset.manifest.require_kind(("stories", "clips", "videos"), dataset.location, _DATASET_ADVICE)
        uses_art_setting = dataset is data or dataset.manifest.art != "none"
        source = open_clip_source(dataset, settings["art"] if uses_art_setting else None)
        return ClipWindows(source, split, require_text=require_text, **options)

    components = [open_windows(data, as_list(settings["datasets"]) or None)]
    components += [open_windows(ShardFolder.open(path)) for path in as_list(settings["also"])]
    windows = WindowDataset(components)
    if not len(windows):
        raise MugenStoryError(f"No {split} story has a video. Import that split with --videos, or pass other data.")
    return windows
