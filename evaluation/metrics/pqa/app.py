"""The Gradio app of the `pqa` metric's Space."""

from pathlib import Path

from mugen_story.evaluation.metrics.widget import build_app

demo = build_app(Path(__file__).with_name("pqa.py"), predictions=[[-0.08, 0.11], [-0.02, 0.05]])

if __name__ == "__main__":
    demo.launch()
