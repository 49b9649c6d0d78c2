"""The Gradio app of the `kernel_distance` metric's Space."""

from pathlib import Path

from mugen_story.evaluation.metrics.widget import build_app

demo = build_app(
    Path(__file__).with_name("kernel_distance.py"),
    predictions=[[0, 1], [1, 3], [2, 2]],
    references=[[0, 0], [1, 2], [2, 1], [1, 1]],
)

if __name__ == "__main__":
    demo.launch()
