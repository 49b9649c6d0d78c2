"""Aligning an actor's sentences to a video: from mouse traces to keyframes, and from keyframes to frame ranges."""

from bisect import bisect_left, bisect_right
from collections import Counter
from collections.abc import Sequence
from difflib import SequenceMatcher
from itertools import accumulate, groupby, pairwise
from pathlib import PurePosixPath
from typing import Any, NamedTuple

from .language import Analyzer, Word


class ActorAlignment(NamedTuple):
    """The timed sentences of one actor.

    Args:
        split: The candidate split that matches the most lemmas of the spoken caption.
        lemma_recall: The fraction of the spoken caption's lemmas that `split` matches.
        sentences: The sentences of `split`. Consecutive ones with the same keyframe are merged.
        keyframes: For each sentence, an index into the video's keyframes.
        spans: For each sentence, its frames in the source video.
    """

    split: str
    lemma_recall: float
    sentences: list[str]
    keyframes: list[int]
    spans: list[range]


def parse_frame_index(keyframe_name: str) -> int:
    """Parse the name of a keyframe.

    Args:
        keyframe_name: A name such as "000015" or "img_000015.png".

    Returns:
        The keyframe's frame index in the source video.
    """
    return int(PurePosixPath(keyframe_name).stem.removeprefix("img_"))


def get_word_keyframes(actor: dict[str, Any]) -> list[list[int]]:
    """Find the keyframes that the mouse pointed at between the start of each spoken word and the start of the next.

    Args:
        actor: An entry of a narrative's `actor_narratives`.

    Returns:
        For each word of `actor["time_alignment"]`, sorted indices into the video's keyframes.
    """
    keyframe_by_time = {point["time_ms_since_epoch"]: point["kf_idx"] for trace in actor["traces"] for point in trace}
    times, words = sorted(keyframe_by_time), actor["time_alignment"]
    recording_start = actor["recording_start_time_ms_since_epoch"]
    boundaries = [recording_start + word["start_ms"] for word in words]
    boundaries += [recording_start + word["end_ms"] for word in words[-1:]]
    return [
        sorted({keyframe_by_time[time] for time in times[bisect_left(times, start) : bisect_right(times, end)]})
        for start, end in pairwise(boundaries)
    ]


def match_lemmas(spoken: Sequence[Word], written: Sequence[Word]) -> dict[int, int]:
    """Match words by lemma, repeatedly taking the longest common run at any position.

    Args:
        spoken: The words of the spoken caption.
        written: The words of a split.

    Returns:
        The index in `spoken` of each matched index in `written`.
    """
    spoken_lemmas: list[object] = [word.lemma for word in spoken]
    written_lemmas: list[object] = [word.lemma for word in written]
    matches: dict[int, int] = {}
    while (run := SequenceMatcher(None, spoken_lemmas, written_lemmas, autojunk=False).find_longest_match()).size:
        for offset in range(run.size):
            matches[run.b + offset] = run.a + offset
            # Unique sentinels exclude the matched words from later runs.
            spoken_lemmas[run.a + offset], written_lemmas[run.b + offset] = object(), object()
    return matches


def align_actor(
    actor: dict[str, Any],
    candidate_splits: Sequence[str],
    *,
    keyframe_positions: list[int],
    frame_count: int,
    analyze: Analyzer,
) -> ActorAlignment:
    """Choose the best split of an actor's caption, and assign a frame range to each of its sentences.

    Args:
        actor: An entry of a narrative's `actor_narratives`.
        candidate_splits: Rewrites of the caption with one sentence per action.
        keyframe_positions: The frame index of each keyframe in the source video.
        frame_count: The number of frames of the source video.
        analyze: The tokenizer and tagger.

    Returns:
        The alignment. If the sentences are not in chronological order, it has the unsplit caption as one sentence.
    """
    spoken, spoken_keyframes = _tokenize_speech(actor, analyze)
    candidates = ((split, match_lemmas(spoken, analyze(split))) for split in candidate_splits)
    split, matches = max(candidates, key=lambda candidate: len(candidate[1]))
    written = analyze(split)
    word_keyframes = [spoken_keyframes[matches[index]] if index in matches else [] for index in range(len(written))]
    selected_keyframes = actor["keyframe_selection_indices"]
    split_sentences, votes = _select_sentence_keyframes(written, word_keyframes)
    sentence_keyframes = _fill_missing_keyframes(votes, word_keyframes, selected_keyframes)

    sentences, keyframes = [], []
    for keyframe, group in groupby(zip(split_sentences, sentence_keyframes), key=lambda pair: pair[1]):
        sentences.append(" ".join(sentence for sentence, _ in group))
        keyframes.append(keyframe)
    midpoints = [
        (keyframe_positions[previous] + keyframe_positions[current]) // 2 + 1
        for previous, current in pairwise(keyframes)
    ]
    spans = [range(start, end) for start, end in pairwise([0, *midpoints, frame_count])]
    if any(current < previous for previous, current in pairwise(keyframes)):
        sentences, keyframes, spans = [actor["caption"]], [selected_keyframes[0]], [range(frame_count)]
    lemma_recall = len(matches) / max(len(spoken), 1)
    return ActorAlignment(split, lemma_recall, sentences, keyframes, spans)


def _tokenize_speech(actor: dict[str, Any], analyze: Analyzer) -> tuple[list[Word], list[list[int]]]:
    """Return the tokens of the spoken caption, and the keyframes that the mouse pointed at during each."""
    words = [word["referenced_word"] for word in actor["time_alignment"]]
    tokens, word_keyframes = analyze(" ".join(words)), get_word_keyframes(actor)
    # A word may have several tokens. Tokenization preserves non-whitespace characters, so their offsets align the two.
    word_ends = list(accumulate(len("".join(word.split())) for word in words))
    token_starts = accumulate((len("".join(token.text.split())) for token in tokens), initial=0)
    word_indices = (min(bisect_right(word_ends, start), len(words) - 1) for start, _ in zip(token_starts, tokens))
    return tokens, [word_keyframes[index] for index in word_indices]


def _select_sentence_keyframes(
    words: list[Word], word_keyframes: list[list[int]]
) -> tuple[list[str], list[int | None]]:
    """Return the sentences, and for each the keyframe with the most votes, or None without votes.

    Each verb votes for its first keyframe. If no verb has one, all words vote. Ties go to the earliest keyframe.
    """
    sentence_ends = [index + 1 for index, word in enumerate(words) if word.text == "."]
    sentences, keyframes = [], list[int | None]()
    for start, end in pairwise([0, *sentence_ends, len(words)]):
        text = " ".join(word.text for word in words[start:end] if word.text != ".").strip()
        if text:
            votes = [
                (word.part_of_speech, indices[0])
                for word, indices in zip(words[start:end], word_keyframes[start:end])
                if indices
            ]
            verb_votes = [keyframe for tag, keyframe in votes if tag == "VERB"]
            counts = Counter(verb_votes or [keyframe for _, keyframe in votes])
            sentences.append(f"{text}." if words[end - 1].text == "." else text)
            keyframes.append(max(sorted(counts), key=counts.__getitem__, default=None))
    return sentences, keyframes


def _fill_missing_keyframes(
    votes: list[int | None], word_keyframes: list[list[int]], selected_keyframes: list[int]
) -> list[int]:
    """Return a keyframe for every sentence.

    The first and last sentences get the earliest and latest keyframe that the mouse pointed at. A sentence without a
    vote gets the narrator's selected keyframe that is nearest to the midpoint of its neighbors' keyframes.
    """
    pointed_keyframes = [keyframe for indices in word_keyframes for keyframe in indices] or selected_keyframes[:1]
    assigned = dict(enumerate(votes)) | {0: min(pointed_keyframes)} | {len(votes) - 1: max(pointed_keyframes)}
    keyframes: list[int] = []
    for index in range(len(votes)):
        if (keyframe := assigned[index]) is None:
            previous = keyframes[-1]
            following = next(value for later in range(index, len(votes)) if (value := assigned[later]) is not None)
            candidates = [value for value in selected_keyframes if previous <= value <= following] or [previous]
            keyframe = min(candidates, key=lambda value: abs(value - (previous + following) // 2))
        keyframes.append(keyframe)
    return keyframes
