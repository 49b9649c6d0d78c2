"""The Gradio app of the `recall_at_k` metric's Space."""

from pathlib import Path

from mugen_story.evaluation.metrics.widget import build_app

demo = build_app(
    Path(__file__).with_name("recall_at_k.py"),
    predictions=[[1, 0], [1, 1], [0, 1]],
    references=[[1, 0], [0, 1], [1, 2]],
    k=[1, 2],
)

if __name__ == "__main__":
    demo.launch()
