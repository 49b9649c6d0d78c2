import hashlib
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest

from mugen_story import MugenStoryError
from mugen_story.downloads import read_pinned_file
from mugen_story.hub_datasets.art import official
from mugen_story.hub_datasets.art.packs import load_art_pack


@pytest.fixture
def upstream_file(tmp_path, monkeypatch):
    """Mock the authors' repository with a loopback server, and yield the path of its only file."""
    served_path = tmp_path / "served" / official._IMAGES_PATH / "coin.png"
    served_path.parent.mkdir(parents=True)
    table = {"tiles/coin": {"path": "coin.png", "checksum": hashlib.sha256(b"original").hexdigest()}}
    with ThreadingHTTPServer(
        ("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path / "served")
    ) as server:
        monkeypatch.setattr(official, "HOST", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", False)
        monkeypatch.setattr(official, "_load_asset_table", lambda: table)
        monkeypatch.setattr("huggingface_hub.cached_assets_path", lambda *names: tmp_path / "cache")
        monkeypatch.delenv("MUGEN_STORY_ASSETS")
        threading.Thread(target=server.serve_forever).start()
        yield served_path
        server.shutdown()


def test_official_assets_are_downloaded_once_and_verified(upstream_file, tmp_path):
    with pytest.raises(MugenStoryError, match=r"coin\.png could not be downloaded.*MUGEN_STORY_ASSETS"):
        load_art_pack("official").read("tiles/coin")
    upstream_file.write_bytes(b"modified")
    with pytest.raises(MugenStoryError, match=r"coin\.png is modified or truncated.*MUGEN_STORY_ASSETS"):
        load_art_pack("official").read("tiles/coin")
    assert not (tmp_path / "cache").exists()
    upstream_file.write_bytes(b"original")
    assert load_art_pack("official").read("tiles/coin") == b"original"
    upstream_file.unlink()
    assert load_art_pack("official").read("tiles/coin") == b"original"


def test_git_blob_checksum_matches_git(tmp_path):
    path = tmp_path / "file"
    read_file = partial(read_pinned_file, "", path, "git:ce013625030ba8dba906f756967f9e9ca394464a", "The file", "")
    path.write_bytes(b"hello\n")
    assert read_file() == b"hello\n"
    path.write_bytes(b"hullo\n")
    with pytest.raises(MugenStoryError, match="checksum is wrong"):
        read_file()
