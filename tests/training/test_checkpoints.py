"""Attribution of checkpoint errors, and the settings that resuming compares."""

import pytest
import torch

from mugen_story.training.checkpoints import wrap_write_errors
from mugen_story.training.recipe import RECIPE_DIRECTORY, load_recipe
from mugen_story.training.run_directory import RunDirectory


class Unserializable:
    def __reduce__(self):
        raise RuntimeError("not serializable")


def test_failed_torch_save_becomes_os_error(tmp_path):
    with pytest.raises(OSError, match="A checkpoint could not be written"), wrap_write_errors(tmp_path):
        torch.save({}, tmp_path / "missing/optimizer.pt")


def test_other_runtime_errors_propagate(tmp_path):
    with pytest.raises(RuntimeError, match="must match"), wrap_write_errors(tmp_path):
        torch.zeros(2) + torch.zeros(3)
    with pytest.raises(RuntimeError, match="not serializable"), wrap_write_errors(tmp_path):
        torch.save(Unserializable(), tmp_path / "optimizer.pt")


def test_run_resumes_after_recipe_comments_change(tmp_path):
    recipe_path = tmp_path / "recipe.yaml"
    recipe_path.write_text("# Another comment.\n" + (RECIPE_DIRECTORY / "ppo-tiny.yaml").read_text())
    run = RunDirectory(tmp_path / "run", load_recipe("ppo-tiny"), [], dataset_digest=None)
    with run.lock_for_writing():
        pass
    assert RunDirectory(tmp_path / "run", load_recipe(str(recipe_path)), [], dataset_digest=None).record == run.record
