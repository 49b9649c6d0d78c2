"""`MugenRetriever` with the compact encoders."""

import pytest
import torch
from support.models import (
    create_batch,
    create_retriever,
    train_model,
)


@pytest.fixture(autouse=True)
def set_seed():
    torch.manual_seed(0)


@pytest.fixture
def batch(clips):
    return create_batch(clips)


@pytest.mark.parametrize(
    "modalities", [("video", "text"), ("audio", "video"), ("audio", "text"), ("video", "audio", "text")]
)
def test_retriever_overfits_small_batch(modalities, batch):
    model, keys = create_retriever(modalities), {"video": "videos", "audio": "audio", "text": "input_ids"}
    inputs = {keys[name]: batch[keys[name]] for name in modalities}
    losses = train_model(model, inputs, 100)
    assert model.eval()(**inputs).accuracy == 1 and losses[-1] < 0.1 * losses[0]


def test_padding_does_not_change_text_embedding():
    model, ids = create_retriever().eval(), torch.randint(20, (1, 9))
    padded = model(input_ids=ids, attention_mask=(torch.arange(9) < 5).long()[None]).text_embeds
    assert torch.allclose(padded, model(input_ids=ids[:, :5]).text_embeds, atol=1e-5)
