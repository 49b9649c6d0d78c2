"""The Explore tab: a level or a dataset row as video, semantic map, audio, caption and events."""

from collections.abc import Iterator, Sequence
from typing import Any

import gradio as gr
import numpy as np

from mugen_story.hub_datasets.art.labels import LABELS, colour_map
from mugen_story.hub_datasets.art.packs import Art
from mugen_story.hub_datasets.art.renderer import Renderer
from mugen_story.hub_datasets.episode import Episode
from mugen_story.hub_datasets.game.events import Event
from mugen_story.hub_datasets.game.players import PLAYERS
from mugen_story.hub_datasets.game.rules import FPS
from mugen_story.spaces.demo import widgets
from mugen_story.spaces.demo.clips import ClipProvider, encode_clip_file, play_level
from mugen_story.spaces.demo.handlers import PROGRESS, register_handler, require_integer
from mugen_story.spaces.demo.outputs import render_template, save_audio, save_video

EXAMPLE_LEVELS = ((7, "collector"), (12, "hunter"), (5, "daredevil"))  # (level seed, player)
_FRAME_SIZE = 320


def build_tab(clips: ClipProvider) -> None:
    """Add the tab's components and handlers to the current Gradio context.

    Args:
        clips: The dataset whose rows can be displayed.
    """

    def show_level(seed: int | None, player: str, progress: Any = PROGRESS) -> list[Any]:
        episode = play_level(player, require_integer(seed, "seed"))
        return _render_episode(
            episode, art="builtin", audio=episode.sound(), captions=[episode.describe()], progress=progress
        )

    def show_row(split: str, row_index: int | None, progress: Any = PROGRESS) -> list[Any]:
        clip = clips.source.read_clip(split, require_integer(row_index, "row"))
        captions = [text for text in (clip.auto_text, *clip.manual_texts) if text]
        audio = clip.read_audio()
        if clip.episode is not None:
            return _render_episode(
                clip.episode, art=clip.source.pack, audio=audio, captions=captions, progress=progress
            )
        audio_path = save_audio("clip", audio) if clip.has_audio else None
        return [encode_clip_file(clip, _FRAME_SIZE), "", "\n".join(captions), audio_path, ""]

    with gr.Row():
        with gr.Column(scale=1), gr.Tabs():
            with gr.Tab("A level"):
                default_seed, default_player = EXAMPLE_LEVELS[0]
                level_inputs = [
                    gr.Number(default_seed, label="Level seed", precision=0),
                    gr.Dropdown(list(PLAYERS), value=default_player, label="Player"),
                ]
                level_button = gr.Button("Play the level", variant="primary")
                on_level_example = widgets.create_examples(
                    [[seed, player] for seed, player in EXAMPLE_LEVELS],
                    level_inputs,
                    labels=[f"The {player} in level {seed}" for seed, player in EXAMPLE_LEVELS],
                )
            with gr.Tab("A dataset row"):
                row_inputs = [
                    gr.Radio(clips.splits, value=clips.splits[0], label="Split"),
                    gr.Number(0, label="Row", precision=0),
                ]
                row_button = gr.Button("Show the row", variant="primary")
                on_row_example = widgets.create_examples(
                    [[split, 0] for split in clips.splits],
                    row_inputs,
                    labels=[f"{split}, row 0" for split in clips.splits],
                )
        with gr.Column(scale=2):
            video_output = widgets.create_video_player("Video and semantic map", "wide")
            legend_output = gr.HTML()
    with gr.Row():
        with gr.Column(scale=1):
            caption_output = gr.Textbox(label="Caption", interactive=False, max_lines=6, autoscroll=False)
            audio_output = gr.Audio(label="Sound", interactive=False, buttons=["download"])
        with gr.Column(scale=2):
            events_output = gr.HTML()
    outputs = [video_output, legend_output, caption_output, audio_output, events_output]
    for handler, triggers, inputs in (
        (show_level, [level_button.click, on_level_example], level_inputs),
        (show_row, [row_button.click, on_row_example], row_inputs),
    ):
        register_handler(handler, triggers=triggers, inputs=inputs, outputs=outputs, show_progress_on=video_output)


def _render_episode(
    episode: Episode, *, art: Art, audio: np.ndarray, captions: Sequence[str], progress: Any
) -> list[Any]:
    """Return the values of the video, legend, caption, audio and events outputs."""
    renderer = Renderer(_FRAME_SIZE, art)
    is_label_visible = np.zeros(len(LABELS), bool)

    def generate_frames() -> Iterator[np.ndarray]:
        for start in range(0, len(episode), FPS):
            progress((start, len(episode)), "Rendering", unit="frames")
            frame_indices = np.arange(start, min(start + FPS, len(episode)))
            semantic_maps = renderer.render_frames(episode, frame_indices, labels=True)
            is_label_visible[semantic_maps[:, ::4, ::4]] = True
            frames = renderer.render_frames(episode, frame_indices)
            yield from np.concatenate([frames, colour_map(semantic_maps)], axis=2)

    video_path = save_video("episode", generate_frames(), FPS, audio)  # also fills `is_label_visible`
    colors = {
        name: colour_map(np.array(label)).tobytes().hex() for name, label in LABELS.items() if is_label_visible[label]
    }
    events = [(event.start / FPS, event.end / FPS, event.kind, _format_details(event)) for event in episode.events]
    return [
        video_path,
        render_template("legend.html", colors=colors),
        "\n".join(captions),
        save_audio("episode", audio),
        render_template("events.html", events=events, duration=len(episode) / FPS),
    ]


def _format_details(event: Event) -> str:
    monsters = [f"over a {name}" if event.kind == "jump" else name for name in event.monsters]
    landing = event.landing and f"onto the {event.landing}"
    return ", ".join(filter(None, [event.vertical, event.horizontal, *monsters, landing]))
