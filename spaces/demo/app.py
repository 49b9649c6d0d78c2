"""The entry point of the Gradio demo, for both `mugen-story demo` and `python app.py`."""

import os
import signal
from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

import gradio as gr
from fastapi import Depends, HTTPException, Request

from mugen_story.allocator import keep_freed_memory
from mugen_story.evaluation.protocols.report import Report
from mugen_story.file_names import list_paths
from mugen_story.models.loading import load_model
from mugen_story.models.pipelines.pipeline_mugen import MugenPipeline
from mugen_story.models.pipelines.pipeline_story import StoryPipeline
from mugen_story.models.retriever.modeling_retriever import MugenRetriever
from mugen_story.models.starters import starter
from mugen_story.models.utils.devices import get_default_device
from mugen_story.spaces.demo import explore_tab, generate_tab, results_tab, search_tab, story_tab
from mugen_story.spaces.demo.clips import ClipProvider, create_example_files
from mugen_story.spaces.demo.widgets import MAX_UPLOAD_MB
from mugen_story.spaces.ports import LOOPBACK, create_listener

APP_DIRECTORY = Path(__file__).parent
_CACHE_CLEANUP_INTERVAL_SECONDS = 3600
_CACHE_MAX_AGE_SECONDS = 6 * 3600
_MAX_QUEUE_SIZE = 32


def build_app(
    *,
    model: str | None = None,
    story_model: str | None = None,
    retrievers: Sequence[str] | None = None,
    data: str | None = None,
    reports: Sequence[Path] | None = None,
) -> gr.Blocks:
    """Build the demo. All arguments are loaded eagerly, so that an invalid one fails at startup.

    Args:
        model: The directory or Hub id of a `MugenPipeline`. Defaults to the starter.
        story_model: The directory or Hub id of a `StoryPipeline`. Defaults to the starter.
        retrievers: The directories or Hub ids of retrieval models. Defaults to the starter.
        data: The dataset of clips to search and explore. By default, one is generated on first use.
        reports: The JSON files of evaluation reports. Defaults to those of the starters.

    Returns:
        The app, with its queue enabled.
    """
    clips = ClipProvider(data)
    for report in reports or ():
        Report.read(report)
    for retriever in retrievers or ():
        load_model(retriever, MugenRetriever, "retriever")
    mugen_pipe = MugenPipeline.from_pretrained(model or starter("generator")).to(get_default_device())
    story_pipe = StoryPipeline.from_pretrained(story_model or starter("story")).to(get_default_device())
    example_files = create_example_files()
    cache_schedule = (_CACHE_CLEANUP_INTERVAL_SECONDS, _CACHE_MAX_AGE_SECONDS)
    with gr.Blocks(title="mugen-story", analytics_enabled=False, delete_cache=cache_schedule) as app:
        gr.HTML(
            "<h1>mugen-story</h1><p>One platform game, as text, video and sound. Turn any of them into another.</p>",
            elem_id="banner",
        )
        with gr.Tabs(elem_id="tabs"):
            with gr.Tab("Generate", elem_id="generate"):
                prompts = clips.list_example_prompts() if mugen_pipe.generator.config.art == "none" else []
                generate_tab.build_tab(mugen_pipe, example_files, prompts or generate_tab.EXAMPLE_PROMPTS)
            with gr.Tab("Story", elem_id="story"):
                story_tab.build_tab(story_pipe)
            with gr.Tab("Search", elem_id="search"):
                search_tab.build_tab(clips, retrievers or [starter("retriever")], example_files)
            with gr.Tab("Explore", elem_id="explore"):
                explore_tab.build_tab(clips)
            with gr.Tab("Results", elem_id="results"):
                results_tab.build_tab(reports or list_paths(APP_DIRECTORY, "reports/*.json"))
    return app.queue(max_size=_MAX_QUEUE_SIZE)


def launch_demo(
    *,
    model: str | None = None,
    story_model: str | None = None,
    retrievers: Sequence[str] | None = None,
    data: str | None = None,
    reports: Sequence[Path] | None = None,
    host: str | None = None,
    port: int | None = None,
) -> None:
    """Serve the demo until the process is interrupted, then delete its uploads and outputs.

    Args:
        model: See `build_app`.
        story_model: See `build_app`.
        retrievers: See `build_app`.
        data: See `build_app`.
        reports: See `build_app`.
        host: The address to bind. Defaults to Gradio's: loopback, or the one in a Space's environment variables.
        port: The port to bind, or 0 for any free one. Defaults to Gradio's.
    """
    if host or port is not None:
        # Test the address before the models are loaded, and resolve port 0.
        with create_listener(host or LOOPBACK, port or 0) as listener:
            port = None if port is None else listener.getsockname()[1]
    # SIGTERM raises KeyboardInterrupt, so that it also deletes the temporary directory.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with TemporaryDirectory(prefix="mugen-story-demo-") as cache_directory:
        # Gradio serves every file in these directories, and their defaults are shared with all other Gradio apps.
        os.environ.update(
            GRADIO_TEMP_DIR=cache_directory, GRADIO_EXAMPLES_CACHE=cache_directory, GRADIO_ANALYTICS_ENABLED="False"
        )
        app = build_app(model=model, story_model=story_model, retrievers=retrievers, data=data, reports=reports)
        app.launch(
            server_name=host,
            server_port=port,
            theme=gr.themes.Default(
                primary_hue="pink", neutral_hue="slate", font=["system-ui", "sans-serif"], font_mono=["monospace"]
            ).set(
                button_primary_background_fill="#d6246e",
                button_primary_background_fill_hover="#b81d5e",
                body_text_color_subdued="*neutral_500",
            ),
            css_paths=APP_DIRECTORY / "style.css",
            max_file_size=f"{MAX_UPLOAD_MB}mb",
            app_kwargs={"dependencies": [Depends(_reject_remote_urls)]},
            footer_links=[],
            run_history=False,
            enable_monitoring=False,
            ssr_mode=False,
        )


def _reject_remote_urls(request: Request) -> None:
    """Prevent Gradio's file route from fetching public URLs on behalf of a visitor."""
    if "://" in request.path_params.get("path_or_url", ""):
        raise HTTPException(403, "The demo serves only its own outputs.")


if __name__ == "__main__":
    keep_freed_memory()
    launch_demo()
