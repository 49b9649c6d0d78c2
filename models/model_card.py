"""Write a model's card from the model and its training run, keeping the text that its author has added."""

import json
import re
import sys
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass
from math import isfinite
from pathlib import Path
from typing import Any

import yaml
from huggingface_hub import CardData, EvalResult, ModelCardData, RepoCard
from huggingface_hub.repocard_data import eval_results_to_model_index, model_index_to_eval_results
from transformers.dynamic_module_utils import get_imports

from mugen_story.cards import (
    INSTALL_NOTE,
    TAGS,
    create_card,
    escape_markdown,
    format_code_block,
    format_table,
    join_paragraphs,
    save_card,
)
from mugen_story.file_names import list_paths
from mugen_story.licenses import (
    NON_COMMERCIAL_LICENSE,
    UNRECORDED_ORIGIN,
    get_credits,
    resolve_card_license,
    split_origins,
)
from mugen_story.privacy import redact_paths_and_tokens

from .agent.modeling_agent import MugenAgent
from .event_reader.modeling_event_reader import EventReader
from .media_tokenizer import MediaTokenizer
from .modeling_utils import MugenModel
from .retriever.modeling_retriever import MugenRetriever

RUN_FILE_NAME = "run.json"
RUN_FORMAT_VERSION = 1
ResultGroup = list[EvalResult]  # the metrics of one evaluation: one entry of `results` in a `model-index`

# Saved cards are parsed by these strings and by the section headings, so they must not change.
_START_MARKER = "<!-- mugen-story writes this part again when it publishes -->"
_END_MARKER = "<!-- to here -->"
_ORIGINS_HEADING = " The weights were made from:"
_LOGS_NOTE = f" `{RUN_FILE_NAME}` also has the logs."

_ORIGIN_DESCRIPTIONS = {
    "builtin": "the game's built-in art, under Apache-2.0",
    "engine": "play by the mugen-story engine, under Apache-2.0",
    "official": "the MUGEN authors' art, for non-commercial use only",
    "release": "a release in the MUGEN authors' format, for non-commercial use only",
    "storybench": "StoryBench's annotations, by Google LLC under CC BY 4.0, and videos under their owners' terms",
    "custom": "its maker's own art, on the maker's terms",
    "own": "its maker's own videos and sentences, on the maker's terms",
    "pretrained": "a pretrained encoder, under its own terms",
    UNRECORDED_ORIGIN: "data whose terms were not recorded",
}
_SPEED_METRIC_SUFFIXES = ("runtime", "per_second")

# Fragments of the usage examples.
_PACKAGE_IMPORT = "import mugen_story as ms"
_AUTO_IMPORTS = f"{_PACKAGE_IMPORT}\nimport mugen_story.models\nfrom transformers import AutoModel, AutoProcessor"
_LOAD_CLIP = "clip = next(iter(ms.stream_mugen(size=128)))  # from the game"
_LOAD_MODEL = "model, processor = AutoModel.from_pretrained(path), AutoProcessor.from_pretrained(path)"
_INPUTS = {"text": 'text=["Mugen climbs a ladder"]', "video": 'video=[clip["video"]]', "audio": 'audio=[clip["audio"]]'}


@dataclass(frozen=True, kw_only=True)
class _UsageExample:
    title: str
    imports: str = _PACKAGE_IMPORT
    code: str  # runs as is, once `path` is defined
    pipeline_tag: str | None = None
    is_story: bool = False


def write_model_card(
    directory: Path,
    model: MugenModel,
    origins: Collection[str],
    run: dict[str, Any] | None,
    *,
    repo_id: str | None = None,
    previous_card: RepoCard | None = None,
    result_groups: Sequence[ResultGroup] = (),
    tags: Sequence[str] = (),
) -> None:
    """Write the `README.md` of a saved model or pipeline.

    Args:
        directory: The directory in which the model or the pipeline is saved.
        model: The model, or the pipeline's generator.
        origins: The art packs and data sources of the weights, which determine the license.
        run: The content of the `run.json` of the run that produced exactly these weights, or None.
        repo_id: The Hub id for the usage example. By default the example loads the current directory.
        previous_card: The existing card of these weights. Its metadata, and its text outside the markers, are kept.
        result_groups: Further evaluation results. A group replaces a previous one for the same task and dataset.
        tags: Further Hub tags.
    """
    previous_card = previous_card or create_card(CardData(), "")
    example = _create_usage_example(directory, model)
    datasets = (run or {}).get("data", ())
    origins = split_origins(origins) or {UNRECORDED_ORIGIN}
    license_id = resolve_card_license(previous_card, origins, is_complete=_ORIGINS_HEADING in previous_card.text)

    metadata = previous_card.data.to_dict()
    previous_groups = _parse_model_index(metadata.pop("model-index", None))
    result_groups = _deduplicate_groups([*previous_groups, _extract_run_results(run), *result_groups])
    all_tags = [*_to_list(metadata.get("tags")), *TAGS, *tags]
    card_data = ModelCardData(**metadata | {"license": license_id, "tags": all_tags})
    card_data.library_name = card_data.library_name or _get_library_name(directory)
    card_data.pipeline_tag = example.pipeline_tag or card_data.pipeline_tag
    if card_data.datasets is None:
        card_data.datasets = [dataset["id"] for dataset in datasets if dataset["id"]] or None
    if result_groups:
        card_data["model-index"] = _build_model_index((repo_id or example.title).rpartition("/")[2], result_groups)

    if previous_card.text:
        header, footer = _extract_author_text(previous_card.text)
    else:
        is_game_only = origins.isdisjoint({"none", "pretrained", UNRECORDED_ORIGIN})
        domain_note = " It was trained only on the game." if is_game_only else ""
        header = f"# MUGEN {example.title}\n\nIt has {model.num_parameters():,} parameters.{domain_note}"
        footer = ""
    is_story = example.is_story or any(dataset["kind"] == "stories" for dataset in datasets)
    path_line = f"path = {json.dumps(repo_id)}" if repo_id else 'path = "."  # this directory'
    text = join_paragraphs(
        header,
        _START_MARKER,
        "## Use",
        INSTALL_NOTE,
        format_code_block("python", join_paragraphs(example.imports, f"{path_line}\n{example.code}")),
        _describe_remote_code(directory),
        _describe_training(run) if run else _extract_training_section(previous_card.text),
        _describe_scores(result_groups),
        _describe_license(license_id, origins, is_story=is_story, author_text=header + footer),
        _END_MARKER,
        footer,
    )
    save_card(create_card(card_data, text), directory)


def _get_library_name(directory: Path) -> str:
    return "diffusers" if (directory / "model_index.json").is_file() else "transformers"


def _to_list(value: Any) -> list[Any]:
    if isinstance(value, list):
        return value
    return [value] if value else []


def _extract_author_text(text: str) -> tuple[str, str]:
    """Return the text before and after the generated section."""
    if _START_MARKER in text and _END_MARKER in text:
        return text.partition(_START_MARKER)[0].strip(), text.rpartition(_END_MARKER)[2].strip()
    # Without markers, only the first example is removed, because it loads a local directory or a starter.
    return re.sub(r"^```python\n.*?^```\s*", "", text, count=1, flags=re.DOTALL | re.MULTILINE).strip(), ""


def _extract_training_section(text: str) -> str:
    """Return the generated training section of a card whose `run.json` is no longer available, such as a starter's."""
    generated_text = text.partition(_START_MARKER)[2].rpartition(_END_MARKER)[0]
    section = re.search(r"^## Training$.*?(?=^## (Scores|Licence)$)", generated_text, re.DOTALL | re.MULTILINE)
    return section[0].replace(_LOGS_NOTE, "").strip() if section else ""


def _parse_model_index(model_index: Any) -> list[ResultGroup]:
    """Parse each entry separately, so that a malformed manual edit loses only that entry."""
    groups = []
    for model_entry in _to_list(model_index):
        for entry in _to_list(model_entry.get("results") if isinstance(model_entry, dict) else None):
            with suppress(AttributeError, KeyError, TypeError, ValueError):
                groups.append(model_index_to_eval_results([{"name": "", "results": [entry]}])[1])
    return groups


def _build_model_index(model_name: str, groups: Sequence[ResultGroup]) -> list[dict[str, Any]]:
    """Serialize each group separately: `ModelCardData.eval_results` merges those that differ only in `dataset_args`."""
    entries = [entry for group in groups for entry in eval_results_to_model_index(model_name, group)[0]["results"]]
    return [{"name": model_name, "results": entries}]


def _extract_run_results(run: dict[str, Any] | None) -> ResultGroup:
    if not run:
        return []
    metrics = {}
    for name, value in run.get("evaluation", {}).items():
        if isinstance(value, dict):  # the rewards of an agent or of the random baseline
            metrics[f"mean_reward_{name}"] = value["mean"]
        elif name.startswith("eval_") and not name.endswith(_SPEED_METRIC_SUFFIXES) and isfinite(value):
            metrics[name.removeprefix("eval_")] = value
    return [
        EvalResult(
            task_type=run["settings"]["recipe"]["task"],
            dataset_type="mugen",
            dataset_name="Held out from training",
            dataset_split="validation",
            metric_type=name,
            metric_value=value,
        )
        for name, value in metrics.items()
    ]


def _deduplicate_groups(groups: Sequence[ResultGroup]) -> list[ResultGroup]:
    """Keep the last non-empty group for each task and dataset."""

    def get_key(result: EvalResult) -> str:
        return repr((result.unique_identifier, result.task_name, result.dataset_name, result.dataset_args))

    return list({get_key(group[0]): group for group in groups if group}.values())


def _describe_training(run: dict[str, Any]) -> str:
    settings = redact_paths_and_tokens(run["settings"])
    summary = escape_markdown(run["summary"])
    if "seconds" in run:
        summary += f" It took {_format_duration(run['seconds'])} on {escape_markdown(run['hardware'])}."
    dataset_rows = [
        (data["id"] or data["kind"], data["source"], data["art"], f"{data['rows']:,}", data["digest"][:12])
        for data in run.get("data", ())
    ]
    recipe = {name: value for name, value in settings["recipe"].items() if value}
    return join_paragraphs(
        "## Training",
        summary,
        format_table(("Data", "Source", "Art", "Training rows", "Digest"), dataset_rows),
        f"This is the recipe, with paths shortened to their base names.{_LOGS_NOTE}",
        format_code_block("yaml", yaml.safe_dump(recipe, sort_keys=False)),
        f"These flags overrode it: {escape_markdown(' '.join(settings['flags']))}" if settings["flags"] else "",
        f"The time limit was {settings['max_minutes']:g} minutes." if settings.get("max_minutes") else "",
    )


def _format_duration(seconds: float) -> str:
    if seconds < 120:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} minutes" if seconds < 7200 else f"{seconds / 3600:.1f} hours"


def _format_value(value: Any) -> str:
    return f"{value:.4g}" if isinstance(value, float) else str(value)


def _to_dict(value: Any) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}


def _format_metric_row(result: EvalResult) -> tuple[str, ...]:
    arguments, interval = _to_dict(result.metric_args), ""
    if "low" in arguments and "high" in arguments:
        interval = f"{_format_value(arguments['low'])} to {_format_value(arguments['high'])}"
    return (
        result.metric_type,
        _format_value(result.metric_value),
        interval,
        *(str(arguments.get(key, "")) for key in ("backbone", "rows")),
    )


def _describe_scores(groups: Sequence[ResultGroup]) -> str:
    blocks = []
    for group in groups:
        attributes = {"split": group[0].dataset_split, **_to_dict(group[0].dataset_args)}
        caption = [str(group[0].dataset_name), *(f"{key} {value}" for key, value in attributes.items() if value)]
        rows = [_format_metric_row(result) for result in group]
        # Trailing columns without values are omitted.
        column_count = 1 + max(index for row in rows for index, cell in enumerate(row) if cell or index < 2)
        header = ("Metric", "Value", "Interval", "Backbone", "Rows")[:column_count]
        blocks.append(f"{escape_markdown('; '.join(caption))}.")
        blocks.append(format_table(header, (row[:column_count] for row in rows)))
    return join_paragraphs("## Scores", *blocks) if blocks else ""


def _describe_license(license_id: str, origins: Collection[str], *, is_story: bool, author_text: str) -> str:
    """Credits that `author_text` already contains are not repeated."""
    origin_lines = [f"- {text}" for origin, text in _ORIGIN_DESCRIPTIONS.items() if origin in origins]
    restriction = ", for non-commercial use only" if license_id == NON_COMMERCIAL_LICENSE else ""
    terms = f"The weights' licence is {escape_markdown(license_id)}{restriction}."
    terms += " The code beside them is under Apache-2.0."
    if origin_lines:
        terms += _ORIGINS_HEADING
    unwrapped_text = " ".join(author_text.split())
    missing_credits = [credit for credit in get_credits(origins, is_story) if credit not in unwrapped_text]
    return join_paragraphs("## Licence", terms, "\n".join(origin_lines), *missing_credits)


def _describe_remote_code(directory: Path) -> str:
    patterns = ("*.py", "generator/*.py", "*_tokenizer/*.py")
    files = [file for pattern in patterns for file in list_paths(directory, pattern)]
    if not files:
        return ""
    requirements = {name for file in files for name in get_imports(file)} - sys.stdlib_module_names
    is_pipeline = (directory / "model_index.json").is_file()
    subject, argument = ("each model's directory in a download", "directory") if is_pipeline else ("the model", "path")
    return (
        f"Without the package, {subject} loads with `AutoModel.from_pretrained({argument}, trust_remote_code=True)`. "
        f"That needs {', '.join(sorted(requirements))}."
    )


def _create_usage_example(directory: Path, model: MugenModel) -> _UsageExample:
    index_path = directory / "model_index.json"
    if not index_path.is_file():
        return _create_model_example(model, has_processor=(directory / "preprocessor_config.json").is_file())
    if "StoryPipeline" in json.loads(index_path.read_bytes())["_class_name"]:
        return _create_story_example(model)
    return _create_generator_example(model)


def _create_generator_example(model: MugenModel) -> _UsageExample:
    directions = model.config.directions
    source, output = ("text->video" if "text->video" in directions else directions[0]).split("->")
    inputs = 'text=["A dog runs across a lawn"]' if (source, model.config.art) == ("text", "none") else _INPUTS[source]
    lines = ["pipe = ms.MugenPipeline.from_pretrained(path)"]
    if source != "text":
        lines.append(_LOAD_CLIP)
    lines += [f'result = pipe({inputs}, output="{output}", seed=0).{output}', f"# Directions: {', '.join(directions)}"]
    pipeline_tag = f"text-to-{output}" if source == "text" else None
    return _UsageExample(title="generator", code="\n".join(lines), pipeline_tag=pipeline_tag)


def _create_story_example(model: MugenModel) -> _UsageExample:
    if model.config.art == "none":
        texts, background = '"A dog runs across a lawn", "The dog sits down"', "A garden"
    else:
        texts, background = '"Mugen walks to the right", "Mugen jumps"', "snow"
    code = (
        f"pipe = ms.StoryPipeline.from_pretrained(path)\ntexts = [{texts}]\n"
        f'result = pipe(texts=texts, frames_per_text=[12, 6], background="{background}", seed=0).video'
    )
    return _UsageExample(title="story model", code=code, pipeline_tag="text-to-video", is_story=True)


def _create_model_example(model: MugenModel, *, has_processor: bool) -> _UsageExample:
    """Return the example for a model that is saved without a pipeline."""
    if isinstance(model, MediaTokenizer):
        code = (
            f"{_LOAD_MODEL}\n{_LOAD_CLIP}\n(batch,) = processor({_INPUTS[model.modality]}).values()\n"
            "result = model.decode(model.encode(batch))"
        )
        return _UsageExample(title=f"{model.modality} tokenizer", imports=_AUTO_IMPORTS, code=code)
    if isinstance(model, MugenRetriever) and has_processor:
        modality = model.config.modalities[0]
        code = f'{_LOAD_MODEL}\n{_LOAD_CLIP}\nresult = model.embed("{modality}", processor({_INPUTS[modality]}))'
        return _UsageExample(title="retriever", imports=_AUTO_IMPORTS, code=code, pipeline_tag="feature-extraction")
    if isinstance(model, EventReader):
        code = f'{_LOAD_CLIP}\nresult = ms.EventJudge(path).read(clip["video"], fps=10).events'
        return _UsageExample(title="event reader", code=code, pipeline_tag="video-classification")
    if isinstance(model, MugenAgent):
        imports = f"{_PACKAGE_IMPORT}\nfrom mugen_story.training.agent_player import AgentPlayer"
        code = "result = AgentPlayer.from_pretrained(path).play(ms.Level.from_seed(0))  # an action for each frame"
        return _UsageExample(title="agent", imports=imports, code=code, pipeline_tag="reinforcement-learning")
    return _UsageExample(
        title=type(model).__name__.removeprefix("Mugen"),
        imports="import mugen_story.models\nfrom transformers import AutoModel",
        code="result = AutoModel.from_pretrained(path)",
    )
