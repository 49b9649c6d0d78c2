"""Helpers for the tests of evaluation protocols."""

import io

from mugen_story.video_files import write_lossless_video


def write_video(path, video, fps=8):
    write_lossless_video(buffer := io.BytesIO(), video, fps)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(buffer.getvalue())


def get_mean_scores(report, system):
    scores = report["scores"] if isinstance(report, dict) else report.scores
    return {name.split(" (")[0]: score["mean"] for name, score in scores[system].items()}
