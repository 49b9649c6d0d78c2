"""Arguments and options that several commands share."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

Dataset = Annotated[str, Argument(help="Dataset directory or Hub id.", metavar="DATA")]
OutputDirectory = Annotated[Path, Argument(help="Output directory, which must be new or empty.")]
Workers = Annotated[
    int | None, Option(help="Number of threads. It does not affect the output. Default: one per core, at most 16.")
]
DataSeed = Annotated[int, Option(help="Random seed. Equal seeds give byte-identical datasets.")]
Players = Annotated[
    list[str] | None,
    Option(help="Player profile, or a trained agent's directory or Hub id. Repeatable. Default: all 14 profiles."),
]
StoryDataset = Annotated[
    str | None, Option(help="Story dataset: didemo, oops, uvo or a custom name. Required if there are several.")
]
Task = Annotated[str, Option(help="StoryBench task: action_exe, story_cont or story_gen.")]
Limit = Annotated[int | None, Option(help="Maximum number of rows, evenly spaced. Default: all.")]
Seed = Annotated[int, Option(help="Random seed. Equal seeds give equal results.")]
Guidance = Annotated[float | None, Option(help="Classifier-free guidance scale. 1 disables guidance.")]
Temperature = Annotated[float | None, Option(help="Sampling temperature. 0 selects the most probable token.")]
Retrievers = Annotated[
    list[str] | None,
    Option(help="Retriever directory or Hub id. Repeat it for an ensemble of modality pairs. Default: the starter."),
]
Overwrite = Annotated[bool, Option("--overwrite", help="Replace the output file if it exists.")]
Art = Annotated[str, Option(help="Art pack: builtin, official or a directory.")]
ArtOverride = Annotated[str | None, Option(help="Art pack: builtin, official or a directory. Default: the dataset's.")]
Size = Annotated[int, Option(help="Frame height and width, from 32 to 1400 px.")]
Smooth = Annotated[bool, Option("--smooth", help="Keep the antialiased edges of sprites.")]
Layers = Annotated[str, Option(help="Comma-separated layers to render.")]
Boxes = Annotated[
    str, Option(help="Sprites that fill their bounding box in semantic maps: mugen, monsters or mugen,monsters.")
]
Zoom = Annotated[float | None, Option(help="Camera zoom, from 2 to 12. Default: the clip's, normally 5.5.")]
Theme = Annotated[str | None, Option(help="Theme: snow or space. Default: the clip's.")]
Tracks = Annotated[str, Option(help="Comma-separated audio tracks to mix.")]
Text = Annotated[str | None, Option(help='Input text, such as "Mugen climbs a ladder".')]
Video = Annotated[Path | None, Option(help="Input video of any size and frame rate. It is cut to one clip's duration.")]
Audio = Annotated[Path | None, Option(help="Input audio file, or video with audio. It is cut to one clip's duration.")]
ALL_LAYERS = "background,tiles,monsters,mugen"
ALL_TRACKS = "effects,music"


def split_list(value: str) -> list[str]:
    """Split an option's `value` at commas and whitespace."""
    return value.replace(",", " ").split()


def get_render_overrides(
    *, smooth: bool, layers: str, boxes: str, zoom: float | None, theme: str | None
) -> dict[str, Any]:
    """Convert the rendering options to keyword arguments of `Renderer`, omitting those that have their defaults."""
    overrides = {
        "smooth": smooth or None,
        "boxes": split_list(boxes) or None,
        "zoom": zoom,
        "theme": theme,
        "layers": None if layers == ALL_LAYERS else split_list(layers),
    }
    return {name: value for name, value in overrides.items() if value is not None}


def load_players(names: list[str] | None) -> list[Any]:
    """Resolve `--player` values: a directory or Hub id becomes an `AgentPlayer`, and any other name is unchanged."""
    from mugen_story.hub_datasets.game.players import PLAYERS

    def load_player(name: str) -> Any:
        if name in PLAYERS or not (Path(name).is_dir() or "/" in name):
            return name
        from mugen_story.training.agent_player import AgentPlayer

        return AgentPlayer.from_pretrained(name)

    return [load_player(name) for name in names or ()]
