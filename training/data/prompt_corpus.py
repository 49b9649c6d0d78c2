"""The training corpus of a text tokenizer for prompts that are sampled from game state."""

import random
from collections.abc import Callable, Iterable, Iterator

import numpy as np

from mugen_story.hub_datasets.episode import Episode
from mugen_story.hub_datasets.game.encounters import find_encounters
from mugen_story.hub_datasets.game.prompt_sampling import sample_prompt, sample_scene_prompt
from mugen_story.hub_datasets.game.rules import CLIP_FRAMES
from mugen_story.hub_datasets.game.text_augmentation import get_augmentation_vocabulary

_MAX_EPISODES = 1500
_VOCABULARY_REPEATS = 30


def sample_corpus_texts(
    read_episode: Callable[[int], Episode], episode_count: int
) -> Iterator[tuple[int, int, list[str]]]:
    """Sample prompts for up to 1,500 evenly spaced episodes, with a fixed seed.

    Args:
        read_episode: Maps an index to an episode.
        episode_count: The number of episodes.

    Yields:
        An episode's index, its theme, and its texts: a prompt, a scene prompt and the auto-text.
    """
    rng = random.Random(0)
    for index in np.linspace(0, episode_count - 1, min(episode_count, _MAX_EPISODES)).astype(int).tolist():
        clip = read_episode(index)[:CLIP_FRAMES]
        prompt = sample_prompt(clip, find_encounters(clip), rng)
        yield index, clip.theme, [prompt, sample_scene_prompt(clip.theme, rng), clip.describe()]


def prepend_augmentation_vocabulary(texts: Iterable[str]) -> list[str]:
    """Add every word that `augment_text` can insert, repeated so that a tokenizer learns each as one token.

    Args:
        texts: A corpus.

    Returns:
        The repeated vocabulary, followed by `texts`.
    """
    return [*[get_augmentation_vocabulary()] * _VOCABULARY_REPEATS, *texts]


def create_prompt_corpus(read_episode: Callable[[int], Episode], episode_count: int) -> list[str]:
    """Create a corpus from `sample_corpus_texts` and the augmentation vocabulary.

    Args:
        read_episode: Maps an index to an episode.
        episode_count: The number of episodes.

    Returns:
        The texts.
    """
    return prepend_augmentation_vocabulary(
        text for _, _, texts in sample_corpus_texts(read_episode, episode_count) for text in texts
    )
