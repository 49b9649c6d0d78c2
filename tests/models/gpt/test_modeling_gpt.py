"""`MugenGPT`: training, causality and generation."""

import pytest
import torch
from support.models import (
    create_gpt,
    create_random_ids,
)

from mugen_story.models.gpt import modeling_gpt
from mugen_story.models.gpt.generation_gpt import (
    StaticDecoder,
)
from mugen_story.models.utils.sampling import Sampling

GREEDY = Sampling(temperature=0)


requires_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")


@pytest.mark.parametrize(
    "settings", [{}, {"plan": (3, 4)}, {"local_attention": False, "hint_size": 0}, {"style": "paper"}]
)
@pytest.mark.parametrize("decoder_type", ["cpu", "static", pytest.param("cuda", marks=requires_gpu)])
def test_cached_decoding_equals_forward_pass_in_every_direction(decoder_type, settings, monkeypatch):
    if decoder_type == "static":  # the GPU decoder, without a CUDA graph
        monkeypatch.setattr(modeling_gpt, "create_decoder", lambda *args: StaticDecoder(*args[:3], "float32"))
    model = create_gpt(**settings).to("cuda" if decoder_type == "cuda" else "cpu")
    for direction in model.config.directions:
        source = create_random_ids(model, direction.split("->")[0])
        ids, plan = model.generate(source, direction=direction, sampling=GREEDY, return_plan=True)
        assert ids.shape[1:] == tuple(model.get_embedding(direction.split("->")[1]).grid)
        assert torch.equal(model(source, ids, plan, direction).logits.argmax(-1), ids.flatten(1)), direction


@pytest.mark.parametrize(
    ("device", "precision"),
    [("cpu", "bfloat16"), ("cpu", "int8"), pytest.param("cuda", "bfloat16", marks=requires_gpu)],
)
def test_reduced_precision_greedy_tokens_have_near_maximal_logits(device, precision):
    model = create_gpt(style="paper").to(device)
    text = create_random_ids(model, "text", 8)
    ids = model.generate(text, direction="text->video", sampling=GREEDY, precision=precision).flatten(1)
    logits = model(text, ids, direction="text->video").logits
    assert (logits.amax(-1) - logits.gather(-1, ids[..., None])[..., 0]).max() < 0.05 * logits.std()


def test_paper_style_overfits_with_dropout_and_source_loss():
    model = create_gpt(
        style="paper", dropout=0.1, attention_dropout=0.1, source_dropout=0, loss_weights={"audio->text": [7, 1]}
    )
    audio, text = create_random_ids(model, "audio"), create_random_ids(model, "text")
    optimizer = torch.optim.Adam(model.train().parameters(), 1e-2)
    for _ in range(250):
        optimizer.zero_grad()
        (output := model(audio, text, direction="audio->text")).loss.backward()
        optimizer.step()
    assert output.loss.item() == pytest.approx((7 * output.source_loss + output.target_loss).item() / 8)
    assert torch.equal(model.generate(audio, direction="audio->text", sampling=GREEDY), text)


def test_logits_are_causal():
    model = create_gpt(plan=(3, 4))
    text, video, plan = (
        create_random_ids(model, "text"),
        create_random_ids(model, "video").flatten(1),
        torch.randint(3, (3, 4, 2)),
    )
    logits = model(text, video, plan, "text->video").logits
    for position in range(23):
        modified_video, modified_plan = video.clone(), plan.clone()
        modified_video[:, position:] = (modified_video[:, position:] + 1) % 30
        modified_plan[:, position // 6 + 1 :] = 0
        modified_logits = model(text, modified_video, modified_plan, "text->video").logits
        assert torch.allclose(modified_logits[:, : position + 1], logits[:, : position + 1], atol=1e-5)
        assert not torch.allclose(modified_logits[:, position + 1], logits[:, position + 1], atol=1e-3)


def test_sample_depends_on_seed_and_not_on_batch():
    model, sampling = create_gpt(plan=(3,)), Sampling(top_k=10, top_p=0.9, guidance_scale=2)
    text = create_random_ids(model, "text")
    batch = model.generate(text, direction="text->video", sampling=sampling, seed=7)
    assert torch.equal(model.generate(text[2:], direction="text->video", sampling=sampling, seed=9), batch[2:])
    assert not torch.equal(model.generate(text[2:], direction="text->video", sampling=sampling, seed=8), batch[2:])


def test_zero_guidance_scale_ignores_source():
    model = create_gpt()
    text = create_random_ids(model, "text")
    unconditional_ids, guided_ids = (
        model.generate(text, direction="text->video", sampling=Sampling(guidance_scale=scale), seed=[0] * 3)
        for scale in (0, 5)
    )
    assert len(unconditional_ids.unique(dim=0)) == 1 and len(guided_ids.unique(dim=0)) == 3


def test_compact_style_memorizes_source_target_pairs():
    model = create_gpt(plan=(3,), source_dropout=0)
    text, video, plan = (
        create_random_ids(model, "text", 4),
        create_random_ids(model, "video", 4),
        torch.randint(3, (4, 4, 1)),
    )
    optimizer = torch.optim.Adam(model.parameters(), 1e-2)
    for _ in range(120):
        optimizer.zero_grad()
        model(text, video, plan, "text->video").loss.backward()
        optimizer.step()
    torch.testing.assert_close(
        model.generate(text, direction="text->video", sampling=GREEDY, return_plan=True), (video, plan)
    )
