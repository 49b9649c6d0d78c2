"""Browser tests of the demo's tabs."""

import json
import re

import numpy as np
import pytest
from playwright.sync_api import expect
from support import ROOT, read_json
from support.apps import MARKUP, assert_cli_succeeds, run_server
from support.browser import PHONE, assert_no_horizontal_overflow, assert_video_plays, open_page

import mugen_story as ms
from mugen_story.files import write_json
from mugen_story.media import SAMPLE_RATE, encode_audio, encode_mp4

TABS = ("Generate", "Story", "Search", "Explore", "Results")


@pytest.fixture(scope="module")
def url(browser):
    with run_server("demo", "--port", 0) as (url, _):
        yield url


@pytest.fixture
def page(browser, url):
    with open_page(browser, url) as page:
        yield page


def open_tab(page, *names):
    """Click the nested tabs in `names`, and return the outermost tab's panel."""
    for name in names:
        page.get_by_role("tab", name=name, exact=True).click()
    return page.locator(f"#{names[0].lower()}")


def click_button(tab, name):
    tab.get_by_role("button", name=name, exact=True).filter(visible=True).click()


def upload_file(tab, path):
    tab.locator("[role=tabpanel]:visible input[type=file]").set_input_files(path)


def expect_toast(page, text):
    message = page.locator(".toast-body").filter(has_text=text)
    expect(message).to_be_visible()
    assert "mugen-story-demo-" not in message.inner_text()
    message.get_by_role("button").first.click()
    expect(message).to_have_count(0)


@pytest.mark.parametrize(
    ("source", "target"),
    [
        ("text", "Video"),
        ("text", "Sound"),
        ("video", "Sound"),
        ("video", "Text"),
        ("sound", "Video"),
        ("sound", "Text"),
    ],
)
def test_example_generates_in_one_click(source, target, page):
    tab = open_tab(page, "Generate", f"From {source}")
    tab.get_by_role("radio", name=target).check()
    click_button(tab, "Mugen climbs up on a ladder" if source == "text" else "The collector")
    if target == "Video":
        assert_video_plays(page, tab.locator(".square video"), has_audio=True)
    elif target == "Text":
        expect(tab.get_by_role("textbox", name="Text")).to_have_value(re.compile(r"\w"))
    else:
        link = tab.locator("a[download='generated.wav']").get_attribute("href")
        get_duration = (
            "async link => (await new AudioContext().decodeAudioData(await (await fetch(link)).arrayBuffer())).duration"
        )
        assert page.evaluate(get_duration, link) == pytest.approx(3.2, abs=0.1)


def test_seed_determines_video(page):
    tab, video_urls = open_tab(page, "Generate"), [None]
    tab.get_by_label("What happens?").fill("Mugen jumps")
    for seed in (1, 2, 1):
        tab.get_by_role("spinbutton", name="Seed").fill(str(seed))
        click_button(tab, "Generate")
        expect(video := tab.locator(".square video")).to_be_visible()
        expect(video).not_to_have_attribute("src", video_urls[-1] or "")
        video_urls.append(video.get_attribute("src"))  # the URL contains the file's checksum
    assert video_urls[1] == video_urls[3] != video_urls[2]


def test_invalid_input_shows_error_and_app_keeps_running(page, clips, tmp_path):
    (tmp_path / "notes.mp4").write_text("no video " * 100)
    (tmp_path / "long.mp4").write_bytes(encode_mp4(np.zeros((62, 32, 32, 3), np.uint8), 1))
    (tmp_path / "long.wav").write_bytes(encode_audio(np.zeros(62 * SAMPLE_RATE, np.float32), "wav"))
    (tmp_path / "large.mp4").write_bytes(bytes(51 << 20))
    (tmp_path / "good.mp4").write_bytes(encode_mp4(clips[0].render(96), 30))
    tab = open_tab(page, "Generate")
    click_button(tab, "Generate")
    expect_toast(page, "A prompt is empty")
    open_tab(page, "Generate", "From video")
    click_button(tab, "Generate")
    expect_toast(page, "There is no video yet")
    upload_file(tab, tmp_path / "large.mp4")
    expect_toast(page, re.compile("size", re.IGNORECASE))
    for source, name, message in (
        ("video", "notes.mp4", "notes.mp4 is not a readable video"),
        ("video", "long.mp4", "long.mp4 exceeds the limit of 60 s"),
        ("sound", "long.wav", "long.wav exceeds the limit of 60 s"),
        ("video", "good.mp4", None),
    ):
        page.reload()
        upload_file(open_tab(page, "Generate", f"From {source}"), tmp_path / name)
        expect(tab.get_by_role("button", name="Clear").filter(visible=True)).to_be_visible()
        tab.get_by_role("radio", name="Text").check()
        click_button(tab, "Generate")
        if message:
            expect_toast(page, message)
    expect(tab.get_by_role("textbox", name="Text")).to_have_value(re.compile(r"\w"))


def test_edited_story_continues_video_and_plays_with_subtitles(page, clips, tmp_path):
    def fill_cell(row, column, text):
        tab.get_by_test_id(f"cell-{row}-{column}").dblclick()
        page.keyboard.press("ControlOrMeta+a")
        page.keyboard.type(text)
        page.keyboard.press("Enter")

    tab = open_tab(page, "Story")
    click_button(tab, "Up the ladder")
    assert_video_plays(page, video := tab.locator(".subtitled video"))
    assert video.evaluate("video => video.duration") == pytest.approx(4.5, abs=0.01)
    count_subtitle_pixels = """video => {
        const canvas = new OffscreenCanvas(video.videoWidth, video.videoHeight).getContext("2d");
        canvas.drawImage(video, 0, 0);
        const strip = canvas.getImageData(0, video.videoWidth, video.videoWidth, video.videoHeight - video.videoWidth);
        return strip.data.filter((value, index) => index % 4 == 0 && value > 200).length;
    }"""
    assert video.evaluate(count_subtitle_pixels) > 100

    click_button(tab, "Add a sentence")
    fill_cell(3, 0, MARKUP)
    fill_cell(3, 1, "<b>soon</b>")
    click_button(tab, "Tell the story")
    expect_toast(page, "Row 4 has the time '<b>soon</b>'")
    fill_cell(3, 1, "0,5 s")
    (tmp_path / "context.mp4").write_bytes(encode_mp4(clips[0].render(96), 30))
    tab.get_by_role("button", name="Continue a video").click()
    tab.locator("input[type=file][accept*=video]").set_input_files(tmp_path / "context.mp4")
    expect(tab.get_by_role("button", name="Clear").filter(visible=True)).to_be_visible()
    click_button(tab, "Tell the story")
    page.wait_for_function("Math.abs(document.querySelector('.subtitled video')?.duration - 5) < 0.01")
    assert_video_plays(page, video)


@pytest.mark.parametrize("modality", ["text", "video", "sound"])
def test_search_finds_clips_without_a_dataset(modality, page):
    tab = open_tab(page, "Search", f"By {modality}")
    click_button(tab, "Mugen climbs a ladder" if modality == "text" else "The collector")
    expect(videos := tab.locator(".hits video")).to_have_count(6)
    for video in videos.all():
        assert_video_plays(page, video)
    if modality == "text":
        assert tab.locator("figcaption").filter(has_text="ladder").count() >= 3


def test_explore_shows_level_and_row(page):
    tab = open_tab(page, "Explore")
    click_button(tab, "The hunter in level 12")
    expect(tab.get_by_text("Rendering").first).to_be_visible()
    assert_video_plays(page, video := tab.locator(".wide video"), has_audio=True)
    expect(tab.get_by_role("textbox", name="Caption")).to_have_value(re.compile("^Mugen .* killed a snail"))
    expect(tab.locator(".legend")).to_contain_text("mugen")
    expect(tab.locator(".events")).to_contain_text("stomp")
    expect(tab.locator("a[download='episode.wav']")).to_be_visible()
    open_tab(page, "Explore", "A dataset row")
    tab.get_by_role("spinbutton", name="Row").fill("9999")
    click_button(tab, "Show the row")
    expect_toast(page, "from 0 to 359")
    click_button(tab, "test, row 0")
    page.wait_for_function("Math.abs(document.querySelector('.wide video')?.duration - 3.2) < 0.1")
    assert_video_plays(page, video)


def test_uploaded_report_is_grouped_with_comparable_report(page, tmp_path):
    first_path, *_ = bundled_paths = sorted((ROOT / "spaces/demo/reports").glob("*.json"))
    report = read_json(first_path)
    report["scores"] = {MARKUP: next(iter(report["scores"].values()))}
    write_json(tmp_path / "uploaded.json", report | {"baselines": []})
    (tmp_path / "broken.json").write_text("{")
    tab = open_tab(page, "Results")
    expect(tab.get_by_role("checkbox")).to_have_count(len(bundled_paths))
    tab.locator("input[type=file]").set_input_files([tmp_path / "uploaded.json", tmp_path / "broken.json"])
    expect(tab.get_by_role("alert")).to_contain_text("broken.json is corrupted")
    header = tab.locator(".report tr").first
    expect(header).to_contain_text(MARKUP)
    expect(header).to_contain_text("ground truth")
    for checkbox in tab.get_by_role("checkbox").all():
        checkbox.uncheck()
    expect(tab.locator(".report tr").first).to_have_text(MARKUP)


def test_custom_model_and_data_are_used_and_captions_are_escaped(browser, quickstart, dataset, tmp_path):
    clip_id = ms.load_mugen(dataset, "test", modalities=())[0]["id"]
    (tmp_path / "captions.jsonl").write_text(json.dumps({"id": clip_id, "text": MARKUP}))
    assert_cli_succeeds("data", "attach-captions", dataset, tmp_path / "captions.jsonl", tmp_path / "clips")
    options = "--model", quickstart / "generator", "--data", tmp_path / "clips"
    with run_server("demo", "--port", 0, *options) as (url, _), open_page(browser, url) as page:
        click_button(tab := open_tab(page, "Generate"), "Mugen climbs up on a ladder")
        assert_video_plays(page, tab.locator(".square video"), has_audio=False)
        expect(page.get_by_role("tab", name="From sound")).to_have_count(0)
        click_button(tab := open_tab(page, "Explore", "A dataset row"), "test, row 0")
        expect(tab.get_by_role("textbox", name="Caption")).to_have_value(re.compile(re.escape(MARKUP)))


def test_no_tab_overflows_phone_viewport(browser, url):
    with open_page(browser, url, PHONE) as page:
        for name in TABS:
            expect(open_tab(page, name)).to_be_visible()
            assert_no_horizontal_overflow(page)
