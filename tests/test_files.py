"""Directory staging under the rules of Windows."""

from pathlib import Path

import pytest
from filelock import FileLock

from mugen_story import MugenStoryError, files


def test_failed_build_releases_its_lock_before_renaming_on_windows(tmp_path, monkeypatch):
    replace = Path.replace

    def replace_unless_locked(path, target):
        if path.is_dir():
            with FileLock(path / files.LOCK_FILE_NAME, blocking=False):  # raises `Timeout` if the file is held open
                pass
        return replace(path, target)

    monkeypatch.setattr(files, "_IS_WINDOWS", True)
    monkeypatch.setattr(Path, "replace", replace_unless_locked)
    with pytest.raises(MugenStoryError, match="invalid input"), files.stage_directory(tmp_path / "out", {}):
        raise MugenStoryError("invalid input")
    assert not (tmp_path / "out").exists()
