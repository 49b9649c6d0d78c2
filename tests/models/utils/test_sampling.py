"""Token sampling with temperature, top-k and top-p."""

import pytest
import torch

from mugen_story.models.utils.sampling import Sampling

GREEDY = Sampling(temperature=0)


@pytest.mark.parametrize(
    ("sampling", "expected"),
    [
        (Sampling(), [0.1, 0.4, 0.2, 0.3]),
        (Sampling(top_k=2), [0, 4 / 7, 0, 3 / 7]),
        (Sampling(top_p=0.75), [0, 4 / 9, 2 / 9, 3 / 9]),
        (Sampling(temperature=0.5), [1 / 30, 16 / 30, 4 / 30, 9 / 30]),
        (GREEDY, [0, 1, 0, 0]),
    ],
)
def test_filters_produce_expected_distribution(sampling, expected):
    logits = torch.tensor([0.1, 0.4, 0.2, 0.3]).log().expand(1000, -1)
    frequencies = sampling.sample_ids(logits, torch.arange(1000) / 1000).bincount(minlength=4) / 1000
    assert frequencies.tolist() == pytest.approx(expected, abs=0.002)


def test_nucleus_sampling_preserves_probabilities_of_tied_ids():
    probabilities = torch.tensor([1.0, 5, 3, 5]).repeat(100) / 1400  # the ids of weight 1 are outside top_p
    logits, uniform = probabilities.log().expand(2600, -1), (torch.arange(2600) + 0.5) / 2600
    counts = Sampling(top_p=1299 / 1400).sample_ids(logits, uniform).bincount(minlength=400)
    assert counts.tolist() == [0, 10, 6, 10] * 100
    assert Sampling(top_p=0.9).sample_ids(torch.full((1, 400), torch.nan), uniform[:1]).shape == (1,)


def test_temperature_near_zero_is_greedy():
    assert Sampling(temperature=1e-40).sample_ids(torch.tensor([[1.0, 9.0, 2.0]]), torch.tensor([0.9])).tolist() == [1]
