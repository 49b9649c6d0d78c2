"""The unmasking schedule, and the token sampling that it uses."""

import random

import numpy as np
import pytest
import torch

from mugen_story.models.schedulers.scheduling_maskgit import TOKEN_ORDERS, MaskScheduler
from mugen_story.models.utils.sampling import Sampling


@pytest.mark.parametrize("order", TOKEN_ORDERS)
def test_scheduler_unmasks_each_token_once_and_preserves_context(order):
    rng = random.Random(0)
    for _ in range(40):
        grid, steps = [rng.randint(1, 6) for _ in range(3)], rng.choice([1, 2, 7, 12, 500])
        length, scheduler = int(np.prod(grid)), MaskScheduler(steps, order)
        is_masked = torch.rand(2, length).argsort(1) < rng.randint(1, length)
        initial_ids = ids = torch.randint(9, (2, length)).masked_fill(is_masked, 9)
        counts = scheduler.compute_unmask_counts(int(is_masked[0].sum()))
        assert (len(counts), min(counts) > 0) == (min(steps, int(is_masked[0].sum())), True)
        for count in counts:
            candidates, previous_ids = scheduler.select_candidates(ids == 9, count, grid), ids
            ids = scheduler.step(
                torch.randn(*candidates.shape, 9),
                candidates,
                ids,
                unmask_count=count,
                progress=0.5,
                uniform=torch.rand(*candidates.shape, 2),
                sampling=Sampling(),
            )
            assert (ids != previous_ids).sum(1).tolist() == [count, count]
            assert torch.equal(ids[previous_ids != 9], previous_ids[previous_ids != 9])
        assert (ids < 9).all()
        assert torch.equal(ids[~is_masked], initial_ids[~is_masked])


def test_halton_order_spreads_tokens_and_confidence_order_ranks_them(tmp_path):
    masked = torch.ones(1, 64, dtype=torch.bool)
    first = MaskScheduler(token_order="halton").select_candidates(masked, 8, [1, 8, 8])[0]
    assert (
        len({(position // 32, position % 8 // 4) for position in first.tolist()}) == 4
    )  # one in each quarter, at least
    MaskScheduler(5, "confidence", 0).save_pretrained(tmp_path)
    scheduler, logits = MaskScheduler.from_pretrained(tmp_path), torch.zeros(1, 64, 9)
    logits[0, [7, 40], 2] = 50
    ids = scheduler.step(
        logits,
        torch.arange(64)[None],
        torch.full((1, 64), 9),
        unmask_count=2,
        progress=0,
        uniform=torch.rand(1, 64, 2),
        sampling=Sampling(),
    )
    assert (ids == 2).nonzero()[:, 1].tolist() == [7, 40]
    assert scheduler.compute_unmask_counts(100) == [5, 15, 22, 28, 30]


def test_unfiltered_sampling_follows_the_probabilities():
    logits = torch.tensor([0.1, 0.0, 0.6, 0.3]).log().expand(1000, -1)
    sampled_ids = Sampling().sample_ids(logits, (torch.arange(1000) + 0.5) / 1000)
    assert torch.bincount(sampled_ids).tolist() == [100, 0, 600, 300]
