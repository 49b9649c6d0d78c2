"""The data collator for `MugenRetriever`."""

from collections.abc import Sequence

import torch

from mugen_story.models.processing_mugen import MugenProcessor
from mugen_story.models.retriever.modeling_retriever import MugenRetriever

from .captions import CaptionSelector
from .collator_base import Batch, DataCollator, Row, get_captions, get_column, select_frames, stack_audio, stack_videos


class RetrieverCollator(DataCollator):
    """Creates the inputs of a `MugenRetriever`, with one caption per row.

    For the model's modalities, a row has a uint8 `video` `(frames, height, width, 3)` of any size, float mono `audio`
    at 22,050 Hz, and captions in `text`, `texts` or the text columns of `load_mugen`.

    Args:
        model: Determines the modalities. It is not retained.
        processor: The model's processor.
        training: Whether to sample each row's caption. Otherwise the first is used.
    """

    def __init__(self, model: MugenRetriever, processor: MugenProcessor, training: bool = True) -> None:
        super().__init__(training)
        self.config, self.processor = model.config, processor

    def stack_rows(self, rows: Sequence[Row]) -> Batch:
        """Preprocess `rows`, with all their captions, of which `create_inputs` selects one per row."""
        config, batch = self.config, Batch()
        if "video" in config.modalities:
            clips = (torch.tensor(select_frames(video, config.frames)) for video in get_column(rows, "video"))
            videos = [self.processor.resize(clip) for clip in clips]
            batch["videos"] = stack_videos(videos, videos[0].shape[1:3], config.frames)
        if "audio" in config.modalities:
            batch["audio"] = stack_audio(get_column(rows, "audio"), config.samples)
        if "text" in config.modalities:
            captions = [get_captions(row) for row in rows]
            batch |= self.processor.encode_texts([text for texts in captions for text in texts])
            batch["text_counts"] = torch.tensor([len(texts) for texts in captions])
        return batch

    def create_inputs(self, batch: Batch) -> Batch:
        """Return the `videos` and `audio` of `batch`, and the `input_ids` and `attention_mask` of one caption each."""
        inputs: Batch = {name: batch[name] for name in ("videos", "audio") if name in batch}
        if "text_counts" in batch:
            text_indices = CaptionSelector.sample_indices(batch["text_counts"], self)
            max_length = int(batch["attention_mask"][text_indices].sum(1).max())
            inputs |= {name: batch[name][text_indices, :max_length] for name in ("input_ids", "attention_mask")}
        return inputs
