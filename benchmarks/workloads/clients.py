"""HTTP clients that start a server on loopback, send the requests of a visitor's browser, and stop the server."""

import json
import os
import re
import socket
import subprocess
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from urllib.request import ProxyHandler, Request, build_opener

from .inputs import sample_sentences

_GUIDANCE_SCALE = 2.0


@contextmanager
def _run_server(*arguments: str) -> Iterator[str]:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
    command = ["mugen-story", *arguments, f"--port={port}"]
    environment = os.environ | {"PYTHONUNBUFFERED": "1"}
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=environment) as server:
        try:
            if not any(f":{port}" in line for line in server.stdout or ()):
                sys.exit("The server did not start.")
            yield f"http://127.0.0.1:{port}"
        finally:
            server.terminate()


def _send_request(address: str, body: Any = None) -> bytes:
    request = Request(address, body and json.dumps(body).encode(), {"Content-Type": "application/json"})
    with build_opener(ProxyHandler({})).open(request) as response:
        return response.read()


def _call_demo_handler(handler_name: str, inputs: Sequence[list[Any]], *options: str) -> None:
    with _run_server("demo", *options) as address:
        dependencies = json.loads(_send_request(f"{address}/config"))["dependencies"]
        handler_index = next(dependency["id"] for dependency in dependencies if dependency["api_name"] == handler_name)
        for values in inputs:
            _send_request(
                f"{address}/gradio_api/queue/join",
                {"fn_index": handler_index, "data": values, "session_hash": "visitor"},
            )
            events = _send_request(f"{address}/gradio_api/queue/data?session_hash=visitor").decode()
            if not re.search(r'"msg":"process_completed".*"success":true', events):
                sys.exit(events)


def request_generation(prompt_count: int, seed: int) -> None:
    _call_demo_handler(
        "generate_sample", [[text, "video", seed, _GUIDANCE_SCALE] for text in sample_sentences(prompt_count, seed)]
    )


def request_story(seconds: int, seed: int) -> None:
    table = {"headers": ["Sentence", "Seconds"], "data": [[text, "2"] for text in sample_sentences(seconds // 2, seed)]}
    _call_demo_handler("generate_story", [[table, "snow", None, seed, _GUIDANCE_SCALE]])


def request_search(data: str, seed: int) -> None:
    _call_demo_handler("search_clips", [sample_sentences(1, seed)], f"--data={data}")


def request_row(data: str) -> None:
    _call_demo_handler("show_row", [["train", 7]], f"--data={data}")


def request_reports(directory: str) -> None:
    reports = sorted(Path(directory).glob("*.json"))
    _call_demo_handler("show_reports", [[list(range(len(reports))), None]], *(f"--report={path}" for path in reports))


def request_study_item(study_directory: str) -> None:
    """Request a rater's first item and download its clips."""
    with _run_server("study", "serve", study_directory) as address:
        assignment = json.loads(_send_request(f"{address}/assign", {"name": "visitor"}))
        for stimulus in assignment["item"]["stimuli"].values():
            if "clip" in stimulus:
                _send_request(f"{address}/{stimulus['clip']}")
