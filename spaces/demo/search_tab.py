"""The Search tab: clip retrieval by text, video or audio."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import gradio as gr

from mugen_story.evaluation.search import search
from mugen_story.files import PathLike
from mugen_story.spaces.demo import widgets
from mugen_story.spaces.demo.clips import ClipProvider, encode_clip_file
from mugen_story.spaces.demo.handlers import PROGRESS, register_handler, validate_input
from mugen_story.spaces.demo.outputs import render_template

EXAMPLE_QUERIES = ("Mugen climbs a ladder", "Mugen stomps a snail", "Mugen collects a gem", "Mugen is killed by a bee")
HIT_COUNT = 6


def build_tab(clips: ClipProvider, retrievers: Sequence[PathLike], example_files: Mapping[str, dict[str, str]]) -> None:
    """Add the tab's components and handlers to the current Gradio context.

    Args:
        clips: The dataset to search.
        retrievers: The directories or Hub ids of the retrieval models.
        example_files: For "video" and for "audio", example file paths by label.
    """
    queries = clips.list_example_prompts() or EXAMPLE_QUERIES
    forms = []
    with gr.Row():
        with gr.Column(scale=1), gr.Tabs():
            for modality, label in widgets.MODALITY_LABELS.items():
                with gr.Tab(f"By {label.lower()}"):
                    query_input = widgets.create_input(modality, queries[0])
                    triggers: list[Any] = [gr.Button("Search", variant="primary").click]
                    if modality == "text":
                        triggers.append(query_input.submit)
                    files = example_files.get(modality, {})
                    example_rows = [[example] for example in files.values() or queries]
                    triggers.append(widgets.create_examples(example_rows, [query_input], labels=list(files) or None))
                    forms.append((modality, triggers, query_input))
        with gr.Column(scale=2):
            hits_output = gr.HTML(render_template("hits.html", hits=[]), min_height=240)
    for modality, triggers, query_input in forms:
        handler = _create_handler(clips, retrievers, modality)
        register_handler(handler, triggers=triggers, inputs=[query_input], outputs=[hits_output])


def _create_handler(clips: ClipProvider, retrievers: Sequence[PathLike], modality: str) -> Callable[..., str]:
    def search_clips(query: str | None, progress: Any = PROGRESS) -> str:
        query_argument = {modality: validate_input(modality, query)}
        hits = search(clips.source.shards, retrievers, top=HIT_COUNT, **query_argument)
        hits_with_videos = [
            (hit, encode_clip_file(clips.source.read_clip(hit.split, hit.row), 256))
            for hit in progress.tqdm(hits, "Rendering", unit="clips")
        ]
        return render_template("hits.html", hits=hits_with_videos)

    return search_clips
