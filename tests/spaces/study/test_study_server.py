"""Tests of the study server's HTTP routes and durability."""

import socket
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest
from fastapi.testclient import TestClient
from support import run_cli
from support.apps import MODEL_NAME_MARKER, assert_cli_succeeds, create_service, run_server, write_clip_samples

from mugen_story.evaluation.study.storage import Item, Stimulus, Study
from mugen_story.spaces.study.server import build_server


@pytest.fixture
def study_directory(tmp_path):
    """A study of 30 items with zero-length clips, and five raters per item."""
    (tmp_path / "clip.mp4").write_bytes(b"clip")
    items = [Item(str(index), "text-video", ["a", "b"], [Stimulus(file="clip.mp4")] * 2) for index in range(30)]
    Study(tmp_path, "mugen", 5, 0, {}, items).save()
    return tmp_path


def rate_all_items(client, name, on_response=lambda response: response):
    """Answer every item assigned to the rater, and yield each token once its answer is acknowledged."""

    def post_json(route, **body):
        return on_response(client.post(route, json=body)).raise_for_status().json()

    while item := post_json("/assign", name=name)["item"]:
        for position in item["unplayed"]:
            on_response(client.get(item["stimuli"][position]["clip"])).raise_for_status()
            post_json("/played", token=item["token"], position=position)
        post_json("/answer", token=item["token"], answers=dict.fromkeys(item["questions"], "left"))
        yield item["token"]


def test_responses_do_not_reveal_system_identity(dataset, tmp_path):
    samples = [f"{task}={directory}" for task, directory in write_clip_samples(dataset, tmp_path, 1).items()]
    assert_cli_succeeds("study", "build", "mugen", dataset, *samples, "--out", tmp_path / "study")
    service, responses = create_service(tmp_path / "study"), []
    client = TestClient(build_server(service))
    tokens = list(rate_all_items(client, "ann", lambda response: responses.append(response) or response))
    transmitted_bytes = b"".join(
        f"{response.url} {response.headers}".encode() + response.content for response in responses
    )
    assert len(tokens) == 4
    for forbidden_text in (
        MODEL_NAME_MARKER,
        "truth",
        "first",
        "second",
        "swapped",
        service.study.items[0].id,
        str(tmp_path),
    ):
        assert forbidden_text.encode() not in transmitted_bytes
    clip_responses = [response for response in responses if "clips" in response.url.path]
    assert len({str({**response.headers, "content-length": ""}) for response in clip_responses}) == 1
    assert client.get(clip_responses[0].url, headers={"range": "bytes=0-9"}).content == clip_responses[0].content[:10]

    assert_cli_succeeds("study", "report", tmp_path / "study", "--out", tmp_path / "study/report")
    for path in ("report.html", "report.csv", "study.json", "votes.sqlite", service.study.items[0].files[0], "docs"):
        assert client.get(path).status_code == 404
    for path in (f"clips/{tokens[0]}/first", "clips/0/left", "characters/study.json"):
        assert client.get(path).status_code == 400


def test_invalid_requests_return_errors_and_storage_errors_hide_paths(study_directory):
    client = TestClient(build_server(create_service(study_directory)))
    for body, message in (({"name": " "}, "name is empty"), ({"name": "x" * 61}, "too long"), ({}, "Reload")):
        assert message in client.post("/assign", json=body).json()["error"]
    assert client.post("/check", json={"text": "x" * 100_000}).status_code == 413
    rules = client.post("/check", json={"text": "Mugen is on it"}).json()
    assert [rule["met"] for rule in rules] == [True, True, False]
    (study_directory / "votes.sqlite").write_text("not a database " * 20)
    response = client.post("/assign", json={"name": "ann"})
    assert response.status_code == 503 and str(study_directory) not in response.text


def test_port_in_use_is_reported(study_directory):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        assert "Choose another --port" in run_cli(
            "study", "serve", study_directory, "--port", listener.getsockname()[1]
        )


def test_no_vote_is_lost_with_concurrent_raters_and_killed_server(study_directory):
    acknowledged_tokens, barrier = [], threading.Barrier(20)

    def run_rater(url, name):
        with httpx.Client(base_url=url, timeout=60, verify=False) as client:
            barrier.wait()
            for token in rate_all_items(client, name):
                acknowledged_tokens.append(token)

    with ThreadPoolExecutor(20) as pool:
        with run_server("study", "serve", study_directory, "--port", 0) as (url, process):
            raters = [pool.submit(run_rater, url, f"rater {index}") for index in range(20)]
            while len(acknowledged_tokens) < 40 and not any(rater.done() for rater in raters):
                time.sleep(0.005)
            process.kill()
        assert all(isinstance(rater.exception(), httpx.TransportError) for rater in raters)
        with run_server("study", "serve", study_directory, "--port", 0) as (url, _):
            list(pool.map(run_rater, [url] * 20, [f"rater {index}" for index in range(20)]))

    store = create_service(study_directory).store
    with store.open_transaction() as connection:
        stored_tokens = {token for (token,) in connection.execute("SELECT token FROM answers")}
    votes = store.read()
    assert len(acknowledged_tokens) == len(set(acknowledged_tokens)) and set(acknowledged_tokens) <= stored_tokens
    assert len({(vote.rater, vote.item) for vote in votes}) == len(votes)
    assert {len(vote.answers) for vote in votes} == {2}
    counts = Counter(vote.item for vote in votes)
    assert len(counts) == 30 and min(counts.values()) >= 5
