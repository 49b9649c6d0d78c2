"""Each page's examples run in order in one directory, with tiny recipes and a miniature MUGEN release."""

import re
import shlex
import shutil
from runpy import run_path

import pytest
from support import ROOT, run_cli
from support.stories import create_annotation, create_timestamps, write_indexed_video, write_task_files
from support.videos import write_captioned_videos, write_video

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def list_examples(page):
    blocks = re.findall(r"^```(python|bash|csv|yaml)(?: (\S+))?\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)
    return [block for block in blocks if block[0] != "bash" or "mugen-story " in block[2]]


@pytest.mark.parametrize("page", [page for page in PAGES if list_examples(page)], ids=lambda page: page.name)
def test_examples_run(page, release, quickstart, story_models, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.make_archive("coinrun", "zip", release.parent)
    shutil.copytree(quickstart, "quickstart")
    shutil.copytree(story_models["compact"], "story-model")
    write_task_files(
        tmp_path / "storybench/data/tasks/oops-valid", [create_annotation("oops_val_0_0", "fall", [(0, 2), (2, 3)])]
    )
    for name in ("fall", "dog"):
        write_indexed_video(tmp_path / f"videos/{name}.mp4", create_timestamps(10, 6), 48, 80)
    write_captioned_videos(tmp_path / "my-videos", 2)
    for index, name in enumerate(("bigbuckbunny", "bikes", "carphone_pristine")):
        write_video(tmp_path / f"footage/{name}.mp4", 2.5, 100 * index, has_audio=index == 0)
    namespace, executed_count = {}, 0
    for language, file_name, code in list_examples(page):
        if file_name:
            (tmp_path / file_name).write_text(code)
        elif language == "python":
            exec(code, namespace)
            executed_count += 1
        else:
            for line in re.findall(r"^mugen-story (.*)", code, re.MULTILINE):
                tiny_command = re.sub(r"--(clips|levels|stories) \d+", r"--\1 40", line).replace("-cpu", "-tiny")
                tiny_command = re.sub(r"--limit \d+", "--limit 6", tiny_command)
                tiny_command = re.sub(r"--max_steps \d+", "--max_steps 4", tiny_command)
                assert run_cli(*shlex.split(tiny_command, comments=True)) is None, line
                executed_count += 1
    assert executed_count


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CONTRIBUTING.md"], ids=lambda page: page.name)
def test_link_targets_exist(page):
    targets = re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_api_reference_is_current():
    generated_text = run_path(ROOT / "docs/generate_api.py")["render_api_reference"]()
    assert (ROOT / "docs/api.md").read_text() == generated_text, "Run: python docs/generate_api.py"
