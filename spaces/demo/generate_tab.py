"""The Generate tab: text, video or audio from either of the other two."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import gradio as gr

from mugen_story.models.pipelines.pipeline_mugen import MugenPipeline
from mugen_story.spaces.demo import widgets
from mugen_story.spaces.demo.handlers import PROGRESS, register_handler, require_integer, validate_input
from mugen_story.spaces.demo.outputs import save_audio, save_video
from mugen_story.spaces.demo.widgets import MODALITY_LABELS
from mugen_story.subtitles import upscale_frames

EXAMPLE_PROMPTS = (
    "Mugen walks to the right and collects a coin",
    "Mugen climbs up on a ladder",
    "Mugen jumps to the left over a snail",
    "Mugen walks to the right, and killed by a slime",
)
_OUTPUT_MODALITIES = ("video", "audio", "text")  # in the order of the output components


def build_tab(pipe: MugenPipeline, example_files: Mapping[str, dict[str, str]], prompts: Sequence[str]) -> None:
    """Add the tab's components and handlers to the current Gradio context.

    Args:
        pipe: The pipeline. Only the directions that its generator supports are offered.
        example_files: For "video" and for "audio", example file paths by label.
        prompts: Example prompts. The first is also the placeholder.
    """
    directions = pipe.generator.config.directions
    forms = {}
    with gr.Row():
        with gr.Column(), gr.Tabs():
            for source, label in MODALITY_LABELS.items():
                if targets := [target for target in _OUTPUT_MODALITIES if f"{source}->{target}" in directions]:
                    with gr.Tab(f"From {label.lower()}"):
                        forms[source] = _build_form(
                            source,
                            targets,
                            example_files=example_files.get(source, {}),
                            prompts=prompts,
                            guidance_scale=pipe.config["guidance_scale"],
                        )
        with gr.Column():
            outputs = [
                widgets.create_video_player("Video", "square"),
                gr.Audio(label="Sound", interactive=False, autoplay=True, buttons=["download"], visible=False),
                gr.Textbox(label="Text", interactive=False, lines=3, visible=False),
            ]
    for source, (triggers, inputs) in forms.items():
        register_handler(_create_handler(pipe, source), triggers=triggers, inputs=inputs, outputs=outputs)


def _build_form(
    source: str, targets: Sequence[str], *, example_files: dict[str, str], prompts: Sequence[str], guidance_scale: float
) -> tuple[list[Any], list[Any]]:
    """Return the event triggers and the input components of the form for one source modality."""
    source_input = widgets.create_input(source, prompts[0])
    target_input = gr.Radio([(MODALITY_LABELS[target], target) for target in targets], value=targets[0], label="Make")
    with gr.Row():
        seed_input = widgets.create_seed_input()
        guidance_input = widgets.create_guidance_slider(guidance_scale)
    triggers: list[Any] = [gr.Button("Generate", variant="primary").click]
    if source == "text":
        triggers.append(source_input.submit)
    example_rows = [[example] for example in example_files.values() or prompts]
    triggers.append(widgets.create_examples(example_rows, [source_input], labels=list(example_files) or None))
    return triggers, [source_input, target_input, seed_input, guidance_input]


def _create_handler(pipe: MugenPipeline, source: str) -> Callable[..., Any]:
    def generate_sample(
        source_value: str | None, target: str, seed: int | None, guidance_scale: float, _progress: Any = PROGRESS
    ) -> list[Any]:
        inputs = {source: validate_input(source, source_value)}
        # An unchanged slider passes None, because the pipeline's default scale can depend on the output modality.
        scale = None if guidance_scale == pipe.config["guidance_scale"] else guidance_scale
        output: Any = pipe(**inputs, output=target, seed=require_integer(seed, "seed"), guidance_scale=scale)
        if target == "video":
            audio = pipe.create_processor("audio")(**inputs)["audio"].numpy() if source == "audio" else output.audio
            frames = upscale_frames(output.video[0])
            result = save_video("generated", frames, pipe.fps, None if audio is None else audio[0])
        elif target == "audio":
            result = save_audio("generated", output.audio[0])
        else:
            result = output.text[0]
        return [
            gr.update(value=result if modality == target else None, visible=modality == target)
            for modality in _OUTPUT_MODALITIES
        ]

    return generate_sample
