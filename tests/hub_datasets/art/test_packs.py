import shutil

import numpy as np
import pytest
from PIL import Image

from mugen_story import MugenStoryError
from mugen_story.hub_datasets.art.packs import BUILTIN_DIRECTORY


def test_custom_pack_overrides_only_its_files_and_reloads_edits(clips, tmp_path):
    (tmp_path / "Backgrounds").mkdir()
    is_background = clips[0].semantic_map(128, 2) == 0
    for color in ((9, 99, 199), (200, 0, 0)):
        for theme in ("snow", "space"):
            Image.new("RGB", (30, 70), color).save(tmp_path / f"Backgrounds/{theme.title()}.PNG")
        video = clips[0].render(128, 2, art=tmp_path)
        assert (video[is_background] == color).all()
        assert np.array_equal(video[~is_background], clips[0].render(128, 2)[~is_background])


def test_custom_pack_error_names_missing_or_corrupted_sprite(clips, tmp_path):
    shutil.copytree(BUILTIN_DIRECTORY / "monsters", tmp_path / "monsters")
    (tmp_path / "monsters/frog_move.png").write_text("not an image")
    with pytest.raises(MugenStoryError, match=r"frog_move\.png is not a readable PNG, JPEG or WebP image"):
        clips[0].render(64, art=tmp_path)
    (tmp_path / "monsters/frog_move.png").unlink()
    with pytest.raises(MugenStoryError, match=r"is missing monsters/frog_move\.png"):
        clips[0].render(64, art=tmp_path)
