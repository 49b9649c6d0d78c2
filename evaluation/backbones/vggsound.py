"""The VGGSound ResNet-18 backbone of MUGEN's FAD."""

import numpy as np
import torch
from torch.nn import functional as F

from mugen_story.evaluation.backbones.base import Backbone, check_audio, compute_window_starts, to_numpy
from mugen_story.evaluation.backbones.weights import PinnedWeights, resolve_weights, wrap_state_dict_errors
from mugen_story.files import PathLike
from mugen_story.models.conversion.checkpoint_utils import load_checkpoint
from mugen_story.models.conversion.convert_retriever import convert_vggsound
from mugen_story.models.retriever.encoders import ResNetEncoder

PIN = PinnedWeights("H.pth.tar", None, None)
_CLIP_SAMPLE_COUNT = 70_560  # 3.2 s
_SPECTROGRAM_FRAME_COUNT = 1004  # 10 s


def compute_spectrogram(clip: np.ndarray) -> torch.Tensor:
    """Compute the standardized log spectrogram of a clip that is repeated to 10 s.

    It is the start of the retriever's spectrogram. Standardizing again removes the statistics of the cropped frames.

    Args:
        clip: Float32 waveform of at most 3.2 s, which is zero-padded to that length.

    Returns:
        Float32 tensor of shape `(1, 1, bin_count, 1004)`.
    """
    padded = F.pad(torch.tensor(clip), (0, _CLIP_SAMPLE_COUNT - len(clip)))
    spectrogram = ResNetEncoder.preprocess(padded[None])[..., :_SPECTROGRAM_FRAME_COUNT]
    return (spectrogram - spectrogram.mean()) / (spectrogram.std() + 1e-9)


class VGGSound(Backbone):
    """ResNet-18 trained on VGGSound, whose logits MUGEN's FAD compares.

    Args:
        weights: Path of `H.pth.tar`. It is required, because the file has no download URL.
    """

    def __init__(self, weights: PathLike | None = None) -> None:
        weights_file = resolve_weights(PIN, weights)
        with wrap_state_dict_errors(weights_file.path, PIN):
            network = convert_vggsound(load_checkpoint(weights_file.path, ["vggsound"]))
        super().__init__("VGGSound ResNet-18", network, weights_file.sha256, weights_file.is_official)

    @torch.inference_mode()
    def audio(self, samples: np.ndarray) -> np.ndarray:
        """Compute the logits of a waveform, averaged over windows of 3.2 s. A shorter one is zero-padded.

        Args:
            samples: Float mono array of shape `(sample_count,)` at 22,050 Hz.

        Returns:
            Float32 array of shape `(309,)`.
        """
        samples = check_audio(samples)
        starts = compute_window_starts(len(samples), _CLIP_SAMPLE_COUNT).astype(int)
        spectrograms = (compute_spectrogram(samples[start : start + _CLIP_SAMPLE_COUNT]) for start in starts)
        logits = [self.network(spectrogram.to(self.device)).logits for spectrogram in spectrograms]
        return to_numpy(torch.cat(logits).mean(0))
