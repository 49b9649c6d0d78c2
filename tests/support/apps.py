"""Helpers for testing studies and the demo: sample directories, scripted raters, and servers in subprocesses."""

import os
import re
import subprocess
import time
from contextlib import contextmanager
from itertools import count
from tempfile import NamedTemporaryFile

import numpy as np

import mugen_story as ms
from mugen_story.evaluation.study.assignment import AssignmentService
from mugen_story.evaluation.study.storage import Study
from mugen_story.media import encode_audio
from support import COMMAND, run_cli

MODEL_NAME_MARKER = "zebra"  # part of every model's name, so that tests can detect a leak
MARKUP = "<img src=x onerror=\"document.title='run'\"> <b>bold</b>"


def assert_cli_succeeds(*arguments):
    assert (error := run_cli(*arguments)) is None, error


def write_clip_samples(dataset, root, row_count=3):
    """Write one directory per MUGEN task. Videos are the ground truth, flipped vertically and in the other theme."""
    directories = {
        task: root / f"{MODEL_NAME_MARKER}-{task}"
        for task in ("video-text", "text-video", "audio-video", "video-audio")
    }
    for directory in directories.values():
        directory.mkdir(parents=True)
    for row in ms.load_mugen(dataset, "test", modalities=["episode"]).take(row_count):
        episode, name = row["episode"], f"{row['id']}.0"
        video = episode.render(64, 16, theme=("space", "snow")[episode.theme])[:, ::-1]
        np.save(directories["text-video"] / f"{name}.npy", video)
        np.save(directories["audio-video"] / f"{name}.npy", video)
        (directories["video-text"] / f"{name}.txt").write_text(f"mugen  jumps . he sees {MARKUP}")
        audio = episode.sound(tracks="effects")[::-1][:70_400]
        (directories["video-audio"] / f"{name}.wav").write_bytes(encode_audio(audio, "wav"))
    return directories


def write_story_samples(stories, root, task="story_cont"):
    """Write a dark and a light model's samples, of different sizes and with two samples per row."""
    directories = [root / f"{MODEL_NAME_MARKER}-dark", root / f"{MODEL_NAME_MARKER}-light"]
    for directory, size, brightness in zip(directories, (32, 48), (40, 200)):
        directory.mkdir(parents=True)
        for row in ms.load_storybench(stories, task=task, modalities=()):
            for sample_index in range(2):
                video = np.full((sum(row["frames_per_text"]), size, size, 3), brightness + 20 * sample_index, np.uint8)
                np.save(directory / f"{row['id']}.{sample_index}.npy", video)
    return directories


def create_service(directory, excluded_raters=()):
    """Return a service whose clock advances by a minute on each call, so that no test waits for playback."""
    return AssignmentService(Study.open(directory), excluded_raters, count(0, 60).__next__)


def answer_next_item(service, rater, choose_answer):
    """Play the rater's next item, answer each question with `choose_answer(item, question)`, and return the item."""
    if item := service.assign_item(rater)["item"]:
        for position in item["unplayed"]:
            service.record_playback(item["token"], position)
        service.submit_answers(
            item["token"], {question: choose_answer(item, question) for question in item["questions"]}
        )
    return item


def answer_all_items(service, rater, choose_answer):
    return list(iter(lambda: answer_next_item(service, rater, choose_answer), None))


@contextmanager
def run_server(*arguments, command=(COMMAND,), cwd=None, **environment):
    """Yield a server's URL and its process. On exit, assert that its output has no traceback."""
    environment = os.environ | {"PYTHONUNBUFFERED": "1"} | environment
    with (
        NamedTemporaryFile("a+") as log,
        subprocess.Popen([*command, *map(str, arguments)], stdout=log, stderr=log, cwd=cwd, env=environment) as process,
    ):

        def read_log():
            log.seek(0)
            return log.read()

        try:
            while not (url_match := re.search(r"http://127\.0\.0\.1:\d+", read_log())):
                assert process.poll() is None, read_log()
                time.sleep(0.05)
            yield url_match[0], process
        finally:
            process.terminate()
        assert "Traceback" not in read_log(), read_log()
