"""The `mugen-story render` command."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from mugen_story.errors import check_choice
from mugen_story.files import check_new_file, write_bytes

from . import options


def render(
    game: Annotated[Path, Argument(help="Level or clip in MUGEN's JSON format.")],
    out: Annotated[Path, Option(help="Output file: .mp4 for video with audio, or .wav for audio only.")],
    size: options.Size = 256,
    frames: Annotated[int | None, Option(help="Number of frames, evenly spaced. Default: all.")] = None,
    art: options.Art = "builtin",
    semantic_map: Annotated[bool, Option("--map", help="Render the colored semantic map.")] = False,
    smooth: options.Smooth = False,
    layers: options.Layers = options.ALL_LAYERS,
    boxes: options.Boxes = "",
    zoom: options.Zoom = None,
    theme: options.Theme = None,
    tracks: options.Tracks = options.ALL_TRACKS,
    overwrite: options.Overwrite = False,
) -> None:
    """Render an episode's JSON file as a video, and print its auto-text."""
    check_choice("output suffix", out.suffix.lower(), (".mp4", ".wav"))
    check_new_file(out, overwrite)
    from mugen_story.hub_datasets.art.labels import colour_map
    from mugen_story.hub_datasets.art.mixer import Mixer
    from mugen_story.hub_datasets.art.renderer import Renderer
    from mugen_story.hub_datasets.episode import Episode
    from mugen_story.hub_datasets.game.rules import FPS
    from mugen_story.media import encode_audio, encode_mp4
    from mugen_story.progress import create_progress_bar

    overrides = options.get_render_overrides(smooth=smooth, layers=layers, boxes=boxes, zoom=zoom, theme=theme)
    renderer = Renderer(size, art, **overrides)
    episode = Episode.from_json(game)
    audio = Mixer(art, options.split_list(tracks), theme=theme).mix(episode)
    if out.suffix.lower() == ".wav":
        write_bytes(out, encode_audio(audio, "wav"))
    else:
        frame_indices = renderer.get_frame_indices(episode, frames)
        # Render one frame at a time: a complete level at 1400 px would take 3.5 GB.
        index_batches = create_progress_bar("Rendering", len(frame_indices), "frame", frame_indices[:, None])
        images = (renderer.render_frames(episode, indices, labels=semantic_map)[0] for indices in index_batches)
        fps = FPS * len(frame_indices) / len(episode)
        write_bytes(out, encode_mp4(map(colour_map, images) if semantic_map else images, fps, audio))
    print(episode.describe())
