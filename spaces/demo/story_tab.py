"""The Story tab: a subtitled video from timed sentences."""

from typing import Any

import gradio as gr

from mugen_story.errors import MugenStoryError
from mugen_story.hub_datasets.game.rules import THEMES
from mugen_story.hub_datasets.stories.story_file import StoryScript
from mugen_story.hub_datasets.tables import normalize_text, parse_seconds
from mugen_story.models.pipelines.pipeline_story import StoryPipeline
from mugen_story.spaces.demo import widgets
from mugen_story.spaces.demo.handlers import PROGRESS, register_handler, require_integer, validate_input
from mugen_story.spaces.demo.outputs import save_video
from mugen_story.subtitles import burn_in_subtitles

MAX_STORY_SECONDS = 60
MAX_SENTENCES = 40
# Each example has its table rows and its background.
EXAMPLE_STORIES: dict[str, tuple[list[list[Any]], str]] = {
    "There and back": (
        [["Mugen walks to the right", 2], ["Mugen jumps to the right", 1], ["Mugen walks to the left", 2]],
        "snow",
    ),
    "Up the ladder": (
        [["Mugen walks to the left", 1.5], ["Mugen climbs up a ladder", 1.5], ["Mugen walks to the right", 1.5]],
        "space",
    ),
    "A short life": (
        [["Mugen walks to the right and collects a coin", 2], ["Mugen is killed by a slime", 1.5]],
        "snow",
    ),
}


def build_tab(pipe: StoryPipeline) -> None:
    """Add the tab's components and handlers to the current Gradio context.

    Args:
        pipe: The pipeline that generates the stories.
    """

    def generate_story(
        rows: list[list[Any]],
        background: str | None,
        context_video: str | None,
        seed: int | None,
        guidance_scale: float,
        _progress: Any = PROGRESS,
    ) -> str:
        script = parse_story_rows(rows)
        frames_per_text = script.get_frames_per_text(pipe.fps)
        context = validate_input("video", context_video) if context_video else None
        seed = require_integer(seed, "seed")
        chunks = pipe.stream(script.texts, frames_per_text, context, background, seed, guidance_scale=guidance_scale)
        frames = (frame for chunk in chunks for frame in chunk.frames)
        return save_video("story", burn_in_subtitles(frames, list(zip(script.texts, frames_per_text))), pipe.fps)

    example_rows = [[rows, background] for rows, background in EXAMPLE_STORIES.values()]
    default_rows, _ = next(iter(EXAMPLE_STORIES.values()))
    with gr.Row():
        with gr.Column():
            table = gr.Dataframe(
                default_rows,
                headers=["Sentence", "Seconds"],
                datatype=["str", "str"],
                type="array",
                label=f"What happens, in order, for up to {MAX_STORY_SECONDS} s",
                column_count=(2, "fixed"),  # type: ignore[arg-type]  # Gradio ignores `column_limits`
                column_widths=["70%", "30%"],
                interactive=True,
                wrap=True,
                buttons=[],
            )
            add_row_button = gr.Button("Add a sentence", size="sm")
            background_input = gr.Dropdown(list(THEMES), value=THEMES[0], label="Background", allow_custom_value=True)
            with gr.Accordion("Continue a video instead", open=False):
                context_input = widgets.create_input("video")
            with gr.Row():
                seed_input = widgets.create_seed_input()
                guidance_input = widgets.create_guidance_slider(pipe.config["guidance_scale"])
            generate_button = gr.Button("Tell the story", variant="primary")
            on_example = widgets.create_examples(example_rows, [table, background_input], labels=list(EXAMPLE_STORIES))
        with gr.Column():
            video_output = widgets.create_video_player("Story", "subtitled")
    add_row_button.click(lambda rows: [*rows, ["", ""]], table, table, show_progress="hidden", api_visibility="private")
    register_handler(
        generate_story,
        triggers=[generate_button.click, on_example],
        inputs=[table, background_input, context_input, seed_input, guidance_input],
        outputs=[video_output],
    )


def parse_story_rows(rows: list[list[Any]]) -> StoryScript:
    """Parse the story table.

    Args:
        rows: `[sentence, seconds]` pairs as entered. Empty rows are skipped.

    Returns:
        The sentences and their durations, without a background or a context video.

    Raises:
        MugenStoryError: If a row is incomplete, or the story is empty or exceeds `MAX_STORY_SECONDS` or
            `MAX_SENTENCES`.
    """
    texts, durations = [], []
    for row_number, row in enumerate(rows, 1):
        location = f"Row {row_number}"
        cells = [*row, "", ""][:2]
        text, raw_seconds = (normalize_text("" if cell is None else str(cell), location) for cell in cells)
        if not text and not raw_seconds:
            continue
        seconds = parse_seconds(raw_seconds, location) if text and raw_seconds else 0
        if not seconds:
            raise MugenStoryError(f"{location} requires a sentence and a positive duration. Fill in both, or clear it.")
        texts.append(text)
        durations.append(seconds)
    if not texts:
        raise MugenStoryError("The story is empty. Enter a sentence and its duration, or select an example.")
    if sum(durations) > MAX_STORY_SECONDS or len(texts) > MAX_SENTENCES:
        raise MugenStoryError(
            f"The story has {sum(durations):g} s and {len(texts)} rows, which exceeds the limit of "
            f"{MAX_STORY_SECONDS} s or {MAX_SENTENCES} rows. Shorten it."
        )
    return StoryScript(texts=texts, seconds=durations, background=None, context_video=None)
