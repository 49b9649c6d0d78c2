"""The starters with the papers' architectures, on held-out levels and prompts."""

import json
import shutil

import numpy as np
import pytest

import mugen_story as ms
from mugen_story.hub_datasets.art.labels import FIRST_SPRITE_LABEL
from mugen_story.models.loading import load_model
from mugen_story.models.media_tokenizer import MediaTokenizer


@pytest.fixture(scope="module")
def episodes():
    rows = ms.stream_mugen(seed=99, split="test", modalities=["episode"])
    return [row["episode"] for row in rows.take(40)][::4]


def test_compact_tokenizer_reconstructs_frames_and_sprites(episodes):
    tokenizer = load_model(ms.starter("compact_tokenizer"), MediaTokenizer, "tokenizer")
    videos = np.stack([episode.render(128, 2) for episode in episodes])
    is_sprite = np.stack([episode.semantic_map(128, 2) for episode in episodes]) >= FIRST_SPRITE_LABEL
    errors = np.square(tokenizer.decode(tokenizer.encode(videos)).numpy().astype(np.float32) - videos)
    assert 10 * np.log10(255**2 / errors.mean()) > 30 and 10 * np.log10(255**2 / errors[is_sprite].mean()) > 21


def test_missing_directory_with_a_starter_name_raises(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(ms.MugenStoryError, match=r"has no model_index\.json"):
        ms.MugenPipeline.from_pretrained("generator")


def test_pipeline_loads_a_starter_component_and_saves_a_copy(tmp_path):
    shared = shutil.copytree(ms.starter("generator"), tmp_path / "shared", ignore=shutil.ignore_patterns("video_tok*"))
    index = json.loads((shared / "model_index.json").read_text())
    references = {"_starter_components": {"video_tokenizer": "video_tokenizer"}}
    (shared / "model_index.json").write_text(json.dumps(index | references))
    ms.MugenPipeline.from_pretrained(shared).save_pretrained(tmp_path / "saved")
    assert "_starter_components" not in (tmp_path / "saved/model_index.json").read_text()
    actual, expected = (
        load_model(path, MediaTokenizer, "tokenizer")
        for path in (tmp_path / "saved/video_tokenizer", ms.starter("video_tokenizer"))
    )
    assert actual.compute_fingerprint() == expected.compute_fingerprint()
