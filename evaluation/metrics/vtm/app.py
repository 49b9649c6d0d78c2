"""The Gradio app of the `vtm` metric's Space."""

from pathlib import Path

from mugen_story.evaluation.metrics.widget import build_app

demo = build_app(
    Path(__file__).with_name("vtm.py"), predictions=[[[1, 0], [3, 4]], [[0, 2]]], references=[[1, 0], [0, 1]]
)

if __name__ == "__main__":
    demo.launch()
