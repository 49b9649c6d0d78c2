"""The instructions and questions of each task. The criteria come from the papers, but the wording does not."""

from typing import NamedTuple

CAPTION, STORY = "caption", "story"
CHARACTER_NAME_INSTRUCTION = " Call the characters by their names."  # appended if the study has portraits


class Task(NamedTuple):
    """What raters are asked about an item.

    Args:
        instruction: The heading of the page.
        questions: Question texts by the name under which votes and reports store them.
        allows_ties: Whether "tie" is a valid answer.
        has_audio: Whether the clips have audio, in which case only one plays at a time.
    """

    instruction: str
    questions: dict[str, str]
    allows_ties: bool = False
    has_audio: bool = False


_BETTER_VIDEO = "Which video looks better?"
MUGEN_TASKS = {
    "video-text": Task(
        "Play the clip, then read both descriptions.",
        {"quality": "Which description is better written?", "faithfulness": "Which description fits the clip better?"},
    ),
    "text-video": Task(
        "Read the description, then play both videos.",
        {"quality": _BETTER_VIDEO, "faithfulness": "Which video fits the description better?"},
    ),
    "audio-video": Task(
        "Turn your sound on, and play both videos. Their sound is the same.",
        {"quality": _BETTER_VIDEO, "faithfulness": "Which video fits the sound better?"},
        has_audio=True,
    ),
    "video-audio": Task(
        "Turn your sound on, and play both videos. Their picture is the same.",
        {"quality": "Which sound is of higher quality?", "faithfulness": "Which sound fits the picture better?"},
        has_audio=True,
    ),
}
TASKS = MUGEN_TASKS | {
    STORY: Task(
        "Read the story, then play both videos.",
        {
            "visual quality": _BETTER_VIDEO,
            "text adherence": "Which video follows the story better?",
            "entity consistency": "Which video keeps its characters and objects more consistent?",
            "background consistency": "Which video keeps its background more consistent?",
            "action realism": "Which video has the more believable actions?",
        },
        allows_ties=True,
    ),
    CAPTION: Task(
        "Play the clip, then describe it.",
        {CAPTION: "What happens in the clip?"},
    ),
}
