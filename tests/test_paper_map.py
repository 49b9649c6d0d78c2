"""The commands in docs/papers.md and the tests in docs/checked.md exist."""

import re
import shlex

import pytest
import typer
from support import ROOT

import mugen_story as ms
from mugen_story.cli.main import app
from mugen_story.evaluation.backbones import BACKBONES
from mugen_story.training.recipe import list_recipe_names

MAIN = typer.main.get_command(app)
PAPERS = (ROOT / "docs/papers.md").read_text()


def check_commands(line):
    """Validate the commands in `line`, and return their count. A lone option belongs to the preceding command."""
    command, command_count = None, 0
    for arguments in map(shlex.split, re.findall(r"`([^`]+)`", line)):
        if arguments[0] in MAIN.commands:
            command, command_count = MAIN, command_count + 1
            while hasattr(command, "commands"):
                command = command.commands[arguments.pop(0)]
            assert command.name != "train" or not arguments or arguments[0] in list_recipe_names(), line
        for option, value in zip(arguments, [*arguments[1:], None]):
            if option.startswith("--"):
                assert any(option in parameter.opts for parameter in command.params), line
                assert option != "--backbone" or value.partition("=")[0] in BACKBONES, line
    return command_count


def test_cited_commands_options_recipes_and_backbones_exist():
    assert sum(map(check_commands, re.split(r"\n\||\n\n", PAPERS))) > 50
    assert set(re.findall(r"`ms\.(\w+)", PAPERS)) <= set(ms.__all__)


@pytest.mark.parametrize(
    "line", ["`data dance`", "`train story-huge`", "`render` with `--top`", "`evaluate mugen --backbone internvideo`"]
)
def test_unknown_command_is_detected(line):
    with pytest.raises((AssertionError, KeyError)):
        check_commands(line)


def test_cited_tests_exist():
    cited_names = set(re.findall(r"`(test_\w+)`", (ROOT / "docs/checked.md").read_text()))
    defined_names = {
        name for path in ROOT.glob("tests/**/test_*.py") for name in re.findall(r"def (\w+)", path.read_text())
    }
    assert cited_names and cited_names - defined_names == set()
