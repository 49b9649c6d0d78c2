"""Splitting narratives into sentences, and aligning them to their videos."""

import json
import re
from functools import partial

import pytest
import torch
from support import read_json, run_cli
from support.stories import create_annotation, create_timestamps, write_indexed_video, write_json
from transformers import AutoModelForCausalLM, AutoModelForSeq2SeqLM, GPT2Config, T5Config

import mugen_story as ms
from mugen_story.hub_datasets.narratives import pipeline
from mugen_story.hub_datasets.narratives.language import Word
from mugen_story.hub_datasets.narratives.splitting import CaptionSplitter, find_split_error
from mugen_story.hub_datasets.narratives.timing import get_word_keyframes
from mugen_story.models.tokenization_text import train_text_tokenizer

CAPTION = "A tall old man runs then jumps and waves and falls."
SPLIT = "A tall old man runs. The man jumps. The man waves. The man falls."
KEYFRAME_BY_WORD = {"runs": 0, "jumps": 3, "waves": 6, "falls": 9}


def analyze_text(text):
    def get_tag(word):
        return "VERB" if word.endswith("s") else "DET" if word.lower() in ("a", "the", "and", ".") else "NOUN"

    return [Word(word, word.lower().removesuffix("s"), get_tag(word)) for word in re.findall(r"\w+|\.", text)]


def write_narrative(path, keyframe_by_word=KEYFRAME_BY_WORD):
    words = CAPTION.rstrip(".").split()
    actor = {
        "actor_name": "Man",
        "caption": CAPTION,
        "keyframe_selection_indices": [0, 3, 6, 9],
        "recording_start_time_ms_since_epoch": 0,
        "time_alignment": [
            {"referenced_word": word, "start_ms": 100 * index, "end_ms": 100 * index + 90}
            for index, word in enumerate(words)
        ],
        "traces": [
            [
                {"time_ms_since_epoch": 100 * words.index(word) + 50, "kf_idx": key}
                for word, key in keyframe_by_word.items()
            ]
        ],
    }
    names = [f"{15 + 30 * index:06d}" for index in range(10)]
    entry = {
        "vidln_id": 5,
        "dataset_id": "oops_val",
        "video_id": "v",
        "keyframe_names": names,
        "actor_narratives": [actor],
    }
    path.write_text(json.dumps(entry) + "\n")
    return path


def run_pipeline(tmp_path, splits, keyframe_by_word=KEYFRAME_BY_WORD, **options):
    entries = [
        {"vidln_id": 5, "actor_narratives": [{"actor_name": "Man", "llm_split_1": splits[0], "llm_split_2": splits[1]}]}
    ]
    narratives, splits = (
        write_narrative(tmp_path / "n.jsonl", keyframe_by_word),
        write_json(tmp_path / "splits.json", entries),
    )
    counts = pipeline.split_narratives(
        narratives, tmp_path / "out.json", splits_path=splits, analyze=analyze_text, **options
    )
    (actor,) = read_json(tmp_path / "out.json")[0]["actor_narratives"]
    return actor["captions_lm_merge_tok"], [frames[-1] + 1 for frames in actor["captions_lm_merge_frames"]], +counts


def test_output_matches_the_official_pipeline(reference, tmp_path):
    golden = read_json(reference.parent / "storybench/goldens/vidln_pipeline.json")
    narratives = reference.parent / "storybench/vidln/oops_train_sample.jsonl"
    for name, video in golden["videos"].items():
        write_indexed_video(
            tmp_path / f"videos/{name}.mp4", create_timestamps(video["fps"], video["frames"] / video["fps"]), 16, 16
        )

    def analyze_from_golden(text):
        return [Word(*word) for word in golden["analyses"][text]]

    splits = write_json(tmp_path / "splits.json", golden["llm_outputs"])
    pipeline.split_narratives(
        narratives,
        tmp_path / "out.json",
        splits_path=splits,
        video_directory=tmp_path / "videos",
        analyze=analyze_from_golden,
    )
    sources = map(json.loads, narratives.read_text().splitlines())
    for source, actual, official in zip(sources, read_json(tmp_path / "out.json"), golden["expected"], strict=True):
        for actor, expected in zip(actual["actor_narratives"], official["actor_narratives"], strict=True):
            for key in (
                "actor_name",
                "caption_lm",
                "caption_lm_lemma_perc",
                "captions_lm_merge_tok",
                "captions_lm_merge_kfs",
            ):
                assert actor[key] == expected[key]
            spans = [[frames[0], frames[-1]] for frames in actor["captions_lm_merge_frames"]]
            assert spans == expected["captions_lm_merge_frames_first_last"]
            keys = get_word_keyframes(source["actor_narratives"][actor["actor_index"]])
            assert [[source["keyframe_names"][key] for key in indices] for indices in keys] == expected[
                "word_keyframes"
            ]


def test_split_with_maximum_lemma_recall_is_aligned_by_mouse_traces(tmp_path):
    sentences, ends, _ = run_pipeline(tmp_path, ["A man runs.", f". {SPLIT} ."])
    assert (" ".join(sentences), ends) == (SPLIT, [61, 151, 241, 300])


@pytest.mark.parametrize("keyframe_by_word", [{"runs": 0, "jumps": 3, "falls": 9}, {"runs": 0, "falls": 9}, {}])
def test_sentences_without_a_keyframe_are_preserved(keyframe_by_word, tmp_path):
    sentences, ends, _ = run_pipeline(tmp_path, [SPLIT, ""], keyframe_by_word)
    assert (" ".join(sentences), ends[-1], len(ends)) == (SPLIT if keyframe_by_word else CAPTION, 300, len(sentences))


def test_empty_splits_and_unordered_actions_fall_back_to_the_caption(tmp_path):
    sentences, _, counts = run_pipeline(tmp_path, ["", "."])
    assert (sentences, counts["empty splits, replaced by sentence boundaries"]) == ([CAPTION], 1)
    assert run_pipeline(tmp_path, [SPLIT, ""], KEYFRAME_BY_WORD | {"jumps": 6, "waves": 3})[:2] == ([CAPTION], [300])


@pytest.mark.parametrize(
    ("split", "expected_error"),
    [(SPLIT, None), (SPLIT.replace("The man waves. ", ""), "loses"), (SPLIT + " The dog barks.", "invents")],
)
def test_find_split_error_detects_omitted_and_added_words(split, expected_error):
    assert find_split_error(CAPTION, split, analyze_text) == expected_error


def write_model(directory, model_type, answer=None):
    """Save a tiny model that is overfitted to `answer`, or has random weights if `answer` is None."""
    tokenizer = train_text_tokenizer([CAPTION, SPLIT], 300, 2048)
    ids = {"vocab_size": len(tokenizer), "pad_token_id": 0, "eos_token_id": 1}
    torch.manual_seed(0)
    if model_type == "seq2seq":
        model = AutoModelForSeq2SeqLM.from_config(
            T5Config(d_model=32, d_ff=64, d_kv=8, num_layers=1, decoder_start_token_id=0, **ids)
        )
    else:
        model = AutoModelForCausalLM.from_config(
            GPT2Config(n_embd=16, n_layer=1, n_head=1, n_positions=2048, bos_token_id=0, **ids)
        )
        tokenizer.chat_template = (
            "{% for turn in messages %}{{ turn.content }}\n{% endfor %}" if model_type == "chat" else None
        )
    optimizer = torch.optim.Adam(model.parameters(), 1e-2)
    for _ in range(80 if answer else 0):
        prompt, labels = (tokenizer([text], return_tensors="pt")["input_ids"] for text in (CAPTION, answer))
        model.eval()(input_ids=prompt, labels=labels).loss.backward()
        optimizer.step()
        optimizer.zero_grad()
    model.save_pretrained(directory)
    tokenizer.save_pretrained(directory)
    return str(directory)


@pytest.mark.parametrize("model_type", ["base", "chat", "seq2seq"])
def test_invalid_model_output_falls_back_and_is_counted(model_type, tmp_path, monkeypatch):
    run_split = partial(
        pipeline.split_narratives,
        write_narrative(tmp_path / "n.jsonl"),
        tmp_path / "out.json",
        model=write_model(tmp_path / "model", model_type),
        analyze=analyze_text,
    )
    counts = run_split()
    assert counts["splits replaced by sentence boundaries, because the model loses words"] == 1
    assert read_json(tmp_path / "out.json")[0]["actor_narratives"][0]["captions_lm_merge_tok"] == [CAPTION]
    monkeypatch.delattr(CaptionSplitter, "__call__")  # the second run must use the cached answers
    assert run_split() == counts


def test_cli_splits_narratives_reports_agreement_and_output_imports(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(pipeline, "load_spacy_analyzer", lambda: analyze_text)
    human = create_annotation("oops_val_5_0", "v", [(0, 2), (2, 4), (4, 6), (6, 8)])
    human["sentence_parts"] = [f"{sentence}." for sentence in SPLIT.rstrip(".").split(". ")]
    output_path, human_path = tmp_path / "oops-train_pipeline.json", write_json(tmp_path / "oops-valid.json", [human])
    model = write_model(tmp_path / "model", "seq2seq", SPLIT)
    command = "data", "split-narratives", write_narrative(tmp_path / "n.jsonl"), output_path, "--model", model
    assert run_cli(*command, "--human", human_path) is None
    output = capsys.readouterr().out
    assert "seconds in a sentence, ours: 2.5\n" in output
    assert "stories with as many sentences: 1\n  their BLEU-4" in output
    assert "exists" in run_cli(*command)
    assert run_cli("data", "import-storybench", output_path, tmp_path / "data") is None
    assert ms.load_storybench(tmp_path / "data", "oops", "story_gen", "train")[0]["frames_per_text"] == [16, 24, 24, 16]
