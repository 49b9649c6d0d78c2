"""The Gradio app of the `relative_similarity` metric's Space."""

from pathlib import Path

from mugen_story.evaluation.metrics.widget import build_app

demo = build_app(
    Path(__file__).with_name("relative_similarity.py"),
    predictions=[[3, 4], [0, 1]],
    references=[[1, 0], [0, 1]],
    inputs=[[1, 0], [0, 1]],
)

if __name__ == "__main__":
    demo.launch()
