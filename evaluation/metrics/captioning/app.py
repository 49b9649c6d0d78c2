"""The Gradio app of the `captioning` metric's Space."""

from pathlib import Path

from mugen_story.evaluation.metrics.widget import build_app

demo = build_app(
    Path(__file__).with_name("captioning.py"),
    predictions=["mugen jumps over a snail", "a frog hops"],
    references=[["mugen jumps over a worm"], ["a frog hops"]],
    tokenize="none",
)

if __name__ == "__main__":
    demo.launch()
