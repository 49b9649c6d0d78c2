"""MaskGiT and its window sampler."""

import pytest
import torch

from mugen_story.models import MaskGiT, MaskGiTConfig
from mugen_story.models.maskgit.generation_maskgit import WindowSampler
from mugen_story.models.schedulers.scheduling_maskgit import MaskScheduler
from mugen_story.models.utils.sampling import Sampling

GRID = [6, 2, 3]


def create_maskgit(**settings):
    torch.manual_seed(0)
    tokens = {"video": {"vocab_size": 20, "grid": GRID, "code_size": 3}, "text": {"vocab_size": 9, "grid": [4]}}
    return MaskGiT(MaskGiTConfig(**tokens, width=32, layers=2, heads=2, hint_size=2, **settings)).eval()


@pytest.mark.parametrize("full_attention", [False, True])
def test_attention_is_bidirectional_and_masked_tokens_do_not_leak(full_attention):
    model = create_maskgit(full_attention=full_attention)
    text = torch.tensor([[1, 2, 3, 0]]), torch.tensor([[1, 1, 1, 0]])  # input_ids and attention_mask
    ids, masked = torch.randint(20, (1, *GRID)), torch.zeros(1, *GRID, dtype=torch.bool)
    masked[0, 2, 0, 0] = masked[0, 3, 0, 0] = True  # one in the context, and one in the new frames

    def find_affected_logits(*position):
        modified_ids = ids.clone()
        modified_ids[(0, *position)] = (ids[(0, *position)] + 1) % 20
        return (model(modified_ids, masked, *text).logits != model(ids, masked, *text).logits).any(1).tolist()

    assert find_affected_logits(3, 0, 0) == [False, False]
    assert find_affected_logits(2, 1, 2) == [True, True]
    assert find_affected_logits(5, 1, 2) == find_affected_logits(3, 0, 1) == [full_attention, True]


@pytest.mark.parametrize("full_attention", [False, True])
@pytest.mark.parametrize("guidance", [1, 3])
def test_cached_sampling_matches_the_full_forward_pass(full_attention, guidance):
    model = create_maskgit(full_attention=full_attention)
    text = torch.tensor([[1, 2, 3, 0]]), torch.tensor([[1, 1, 1, 0]])  # input_ids and attention_mask
    context, scheduler = torch.randint(20, (1, 3, 2, 3)), MaskScheduler(4, "halton")
    with torch.no_grad():
        sampler = WindowSampler(model, scheduler, Sampling(temperature=0, guidance_scale=guidance))
        sampled = sampler.sample_window(context, model.encode_text(*text), [torch.Generator()])
        ids = torch.cat([context, torch.zeros_like(context)], 1)
        masked = torch.arange(36).view_as(ids) >= 18
        start = model.last_span_start
        for count in scheduler.compute_unmask_counts(18):
            logits = model.eval()(ids, masked, *text).logits
            model.config.caption_dropout = 1 - 1e-9
            logits = torch.lerp(model.train()(ids, masked, *text).logits, logits, guidance)
            best = ids.masked_scatter(masked, logits.argmax(1)).flatten()
            candidates = (
                start + scheduler.select_candidates(masked.flatten(1)[:, start:], count, [6 - start // 6, 2, 3])[0]
            )
            ids.view(-1)[candidates], masked.view(-1)[candidates] = best[candidates], False
    assert torch.equal(sampled, ids)


def test_config_exposes_standard_names_without_saving_them():
    config = MaskGiTConfig(width=32, layers=2, heads=4)
    assert (config.hidden_size, config.num_hidden_layers, config.num_attention_heads) == (32, 2, 4)
    assert config.to_dict().keys().isdisjoint(config.attribute_map)
