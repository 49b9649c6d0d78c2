"""Translation of other libraries' exceptions."""

import numpy as np
import pytest
from safetensors.numpy import save_file
from tokenizers import Tokenizer, models

from mugen_story.errors import translate_save_errors


def test_safetensors_write_failure_becomes_os_error(tmp_path):
    with pytest.raises(OSError, match="No such file"), translate_save_errors():
        save_file({"weight": np.zeros(1)}, tmp_path / "missing/model.safetensors")


def test_tokenizers_write_failure_becomes_os_error(tmp_path):
    with pytest.raises(OSError, match="No such file"), translate_save_errors():
        Tokenizer(models.BPE()).save(str(tmp_path / "missing/tokenizer.json"))


def test_other_exception_types_propagate_unchanged():
    with pytest.raises(RuntimeError), translate_save_errors():
        raise RuntimeError("Unrelated failure (os error 28)")
