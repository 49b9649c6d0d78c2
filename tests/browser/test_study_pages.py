"""Browser tests of the rater interface."""

import numpy as np
from playwright.sync_api import expect
from support import read_json
from support.apps import MARKUP, assert_cli_succeeds, run_server, write_clip_samples
from support.browser import PHONE, assert_no_horizontal_overflow, assert_video_plays, open_page

import mugen_story as ms


def sign_in(page, name):
    page.get_by_label("Your name").fill(name)
    page.get_by_role("button", name="Start").click()


def play_clip(page, position, has_audio):
    page.locator(f"#{position} button").click()
    assert_video_plays(page, video := page.locator(f"#{position} video"), has_audio)
    page.wait_for_function("video => video.ended", arg=video.element_handle())


def answer_all_questions(page, label):
    for question in page.get_by_role("radiogroup").all():
        expect(page.get_by_role("button", name="Send")).to_be_disabled()
        question.get_by_label(label, exact=True).check()


def test_rater_completes_mugen_tasks_across_reload_and_sign_out(browser, dataset, tmp_path):
    directories = write_clip_samples(dataset, tmp_path, 1)
    samples = [f"{task}={directory}" for task, directory in directories.items()]
    assert_cli_succeeds("study", "build", "mugen", dataset, *samples, "--out", tmp_path / "study", "--raters", 1)
    with run_server("study", "serve", tmp_path / "study", "--port", 0) as (url, _), open_page(browser, url) as page:
        sign_in(page, "")
        expect(page.get_by_role("alert")).to_contain_text("name is empty")
        sign_in(page, "Script")
        for completed_count in range(4):
            expect(page.locator("#progress-label")).to_have_text(f"{completed_count} of 4 done")
            compares_texts = page.locator("#left video").count() == 0
            has_audio = "sound" in page.locator("#instruction").inner_text()
            for position in ["given"] if compares_texts else ["left", "right"]:
                expect(page.get_by_role("radio").first).to_be_disabled()
                play_clip(page, position, has_audio)
            if compares_texts:
                expect(page.locator("#comparison")).to_contain_text(f"Mugen jumps. He sees {MARKUP}")
            answer_all_questions(page, "A")
            page.get_by_role("button", name="Send").click()
            expect(page.locator("#progress-label")).to_have_text(f"{completed_count + 1} of 4 done")
            if completed_count == 0:
                page.reload()
            if completed_count == 1:
                page.get_by_role("button", name="Leave").click()
                sign_in(page, "script")
        expect(page.get_by_text("Thank you")).to_be_visible()
    assert_cli_succeeds("study", "report", tmp_path / "study", "--out", tmp_path / "report")
    report = read_json(tmp_path / "report.json")
    assert report["rated"] == 4 and [(rater["rater"], rater["left"]) for rater in report["raters"]] == [("script", 1)]


def test_story_comparison_on_phone_survives_server_restart(browser, stories, tmp_path):
    actions = ms.load_storybench(stories, task="action_exe", size=64, modalities=["video"])
    row = next(row for row in actions if not row["id"].endswith("_0") and sum(row["frames_per_text"]) >= 8)
    for name, video in (("forwards", row["target"]), ("backwards", row["target"][::-1])):
        (tmp_path / name).mkdir()
        np.save(tmp_path / name / f"{row['id']}.0.npy", video)
    directories, study = (tmp_path / "forwards", tmp_path / "backwards"), tmp_path / "study"
    assert_cli_succeeds(
        "study", "build", "storybench", stories, *directories, "--task", "action_exe", "--out", study, "--raters", 1
    )
    with run_server("study", "serve", study, "--port", 0) as (url, server), open_page(browser, url, PHONE) as page:
        sign_in(page, "script")
        play_clip(page, "given", has_audio=False)
        page.get_by_role("button", name="Play both").click()
        expect(page.locator("#story .current")).to_have_text(row["texts"][0])
        for video in page.locator("#comparison video").all():
            assert_video_plays(page, video)
        assert page.get_by_role("radiogroup").count() == 5
        answer_all_questions(page, "Tie")
        assert_no_horizontal_overflow(page)
        server.kill()
        server.wait()
        page.get_by_role("button", name="Send").click()
        expect(page.get_by_role("alert")).to_contain_text("cannot be reached")
        with run_server("study", "serve", study, "--port", url.rpartition(":")[2]):
            page.get_by_role("button", name="Send").click()
            expect(page.get_by_text("Thank you")).to_be_visible()
    assert_cli_succeeds("study", "report", study, "--out", tmp_path / "report")
    assert [result["tie"]["count"] for result in read_json(tmp_path / "report.json")["results"]] == [1] * 5


def test_caption_rules_are_checked_while_typing(browser, dataset, tmp_path):
    assert_cli_succeeds("study", "build", "captions", dataset, "--out", tmp_path / "study", "--items", 1)
    with run_server("study", "serve", tmp_path / "study", "--port", 0) as (url, _), open_page(browser, url) as page:
        sign_in(page, "<b>script</b>")
        expect(page.locator("#rater-name")).to_have_text("<b>script</b>")
        play_clip(page, "given", has_audio=False)
        portraits = page.locator("#characters img")
        assert portraits.count() == 13
        assert portraits.evaluate_all("images => images.every(image => image.naturalWidth > 0)")
        page.get_by_role("button", name="Mugen", exact=True).click()
        expect(page.locator("#rules .met")).to_have_text(["Names Mugen"])
        page.keyboard.type("is on a")
        expect(page.locator("#rules .met")).to_have_count(2)
        expect(page.get_by_role("button", name="Send")).to_be_disabled()
        page.get_by_role("button", name="barnacle").click()
        page.get_by_role("button", name="Send").click()
        expect(page.get_by_text("Thank you")).to_be_visible()
    assert_cli_succeeds("study", "attach", tmp_path / "study", dataset, tmp_path / "captioned")
    texts = ms.load_mugen(tmp_path / "captioned", modalities=["text"])["manual_texts"]
    assert [captions for captions in texts if captions] == [["Mugen is on a barnacle"]]
