"""Behavior that all models share: mixed precision, saving and loading, and the selection of weights for Muon."""

import pytest
import torch
from huggingface_hub.errors import StrictDataclassError
from support.models import (
    MODEL_CLASSES,
    create_audio_vqvae,
    create_batch,
    create_compact_tokenizer,
    create_gpt,
    create_random_ids,
    create_retriever,
    create_video_vqvae,
    train_model,
)
from transformers import AutoModel

from mugen_story import models


@pytest.fixture(autouse=True)
def set_seed():
    torch.manual_seed(0)


@pytest.fixture
def batch(clips):
    return create_batch(clips)


def test_bfloat16_gradients_agree_with_float32(clips):
    generator = create_gpt()
    batch = {
        "input_ids": create_random_ids(generator, "text"),
        "labels": create_random_ids(generator, "video"),
        "direction": "text->video",
    }
    for model, inputs in ((create_compact_tokenizer(), {"videos": clips[0].render(32, 2)[None]}), (generator, batch)):
        gradients = []
        for use_bfloat16 in (False, True):
            model.zero_grad()
            with torch.autocast("cpu", torch.bfloat16, enabled=use_bfloat16):
                loss = model(**inputs).loss
            loss.backward()
            gradients.append(torch.cat([weight.grad.flatten() for weight in model.get_hidden_matrices()]))
        assert torch.cosine_similarity(*gradients, dim=0) > 0.98


@pytest.mark.parametrize(
    "create_model", [create_compact_tokenizer, lambda: create_gpt(plan=(3, 4)), lambda: create_gpt(style="paper")]
)
def test_auto_model_round_trip_preserves_state_dict(create_model, tmp_path):
    model = create_model()
    model.save_pretrained(tmp_path)
    loaded = AutoModel.from_pretrained(tmp_path)
    assert type(loaded) is type(model) and (tmp_path / "model.safetensors").exists()
    torch.testing.assert_close(loaded.state_dict(), model.state_dict(), rtol=0, atol=0)
    assert (
        AutoModel.from_pretrained(tmp_path, dtype=torch.bfloat16).compute_fingerprint() == model.compute_fingerprint()
    )


@pytest.mark.parametrize(
    ("create_model", "key"),
    [(create_video_vqvae, "videos"), (create_audio_vqvae, "audio"), (create_retriever, "videos")],
)
def test_loaded_model_restores_buffers_and_continues_training_identically(create_model, key, batch, tmp_path):
    model = create_model()
    inputs = batch if create_model is create_retriever else {key: batch[key][..., :4096]}
    train_model(model, inputs, 3)
    model.save_pretrained(tmp_path)
    loaded = AutoModel.from_pretrained(tmp_path)
    torch.testing.assert_close(loaded.state_dict(), model.state_dict(), rtol=0, atol=0)
    for trained_model in (model, loaded):
        torch.manual_seed(1)
        train_model(trained_model, inputs, 1)
    torch.testing.assert_close(loaded.state_dict(), model.state_dict())


@pytest.mark.parametrize("model_class", MODEL_CLASSES)
def test_hidden_matrices_are_stable_for_saved_optimizer_states(model_class):
    """Saved optimizer states assume that Muon has the matrices of the modules named `blocks` or `*_blocks`."""
    settings = {"style": "compact"} if model_class is models.MugenRetriever else {}
    with torch.device("meta"):
        model = model_class(model_class.config_class(**settings))
    names = {parameter: name for name, parameter in model.named_parameters()}
    expected = [name for parameter, name in names.items() if "blocks." in name and parameter.ndim == 2]
    assert [names[parameter] for parameter in model.get_hidden_matrices()] == expected


@pytest.mark.parametrize(
    ("config_class", "layer_key"), [(models.MugenGPTConfig, "layers"), (models.CViViTConfig, "spatial_layers")]
)
def test_standard_config_names_map_to_saved_keys(config_class, layer_key):
    config = config_class(width=48, heads=2, **{layer_key: 3})
    assert (config.hidden_size, config.num_hidden_layers, config.num_attention_heads) == (48, 3, 2)
    config.hidden_size = 96
    assert config.to_dict()["width"] == 96
    assert config.to_dict().keys().isdisjoint(config.attribute_map)


def test_agent_config_rejects_empty_depths():
    with pytest.raises(StrictDataclassError, match="depths non-empty"):
        models.MugenAgentConfig(depths=[])
