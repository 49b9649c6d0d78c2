"""The Gradio app of a metric's Space. The widget of `evaluate` does not run under Gradio 6."""

import json
from pathlib import Path
from typing import Any

import evaluate
import gradio as gr


def build_app(script: Path, **example: Any) -> gr.Interface:
    """Build an interface with a JSON text box for each argument of `compute`, above the metric's card.

    Args:
        script: Path of the metric script. Its directory contains the card, `README.md`.
        **example: The initial value of each argument.

    Returns:
        The interface, not yet launched.
    """

    def compute_scores(*json_inputs: str) -> Any:
        try:
            arguments = {name: json.loads(text) for name, text in zip(example, json_inputs)}
            # A module is stateful, so each request loads a new one.
            return evaluate.load(str(script), keep_in_memory=True).compute(**arguments)
        except (ValueError, TypeError) as error:
            raise gr.Error(str(error), print_exception=False) from None

    return gr.Interface(
        compute_scores,
        [gr.Textbox(json.dumps(value), label=f"{name} (JSON)") for name, value in example.items()],
        gr.JSON(label="scores"),
        article=script.with_name("README.md").read_text("utf-8").split("---", 2)[2],
        title=script.stem,
        flagging_mode="never",
        api_name="score",
    )
