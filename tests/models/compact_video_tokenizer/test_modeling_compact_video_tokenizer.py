"""`CompactVideoTokenizer`."""

import numpy as np
import pytest
import torch
from support.models import (
    create_compact_tokenizer,
)


def test_tokenizer_accepts_numpy_and_torch_and_encodes_frames_independently(clips):
    tokenizer, videos = create_compact_tokenizer(), np.stack([clip.render(32, 40) for clip in clips[:2]])
    ids = tokenizer.encode(videos)
    assert ids.shape == (2, 40, 2, 2)
    assert torch.equal(tokenizer.encode(torch.from_numpy(videos[1:, 30:])), ids[1:, 30:])
    decoded = tokenizer.decode(ids.numpy())
    assert (decoded.shape, decoded.dtype) == (videos.shape, torch.uint8)
    for invalid_videos in (videos[0], videos / 255, videos[:, :, :16]):
        with pytest.raises(ValueError, match="Expected uint8 videos"):
            tokenizer.encode(invalid_videos)
    with pytest.raises(ValueError, match="from 0 to 199"):
        tokenizer.decode(ids + 200)


def test_tokenizer_overfits_small_batch(clips):
    tokenizer, videos = create_compact_tokenizer(), np.stack([clip.render(32, 1) for clip in clips[:24:6]])
    optimizer = torch.optim.Adam(tokenizer.parameters(), 1e-3)
    for _ in range(400):
        optimizer.zero_grad()
        tokenizer(videos).loss.backward()
        optimizer.step()
    error = np.square(tokenizer.decode(tokenizer.encode(videos)).numpy().astype(float) - videos).mean()
    assert 10 * np.log10(255**2 / error) == pytest.approx(tokenizer(videos).psnr.item(), abs=0.3)
    assert tokenizer(videos).psnr > 26
