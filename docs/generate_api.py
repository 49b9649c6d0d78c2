"""Write docs/api.md from the signatures and Google-style docstrings of the public API.

Usage: python docs/generate_api.py
"""

import ast
import inspect
import re
import textwrap
from importlib import import_module
from pathlib import Path

import mugen_story
import mugen_story.models

OUTPUT_PATH = Path(__file__).with_name("api.md")
HEADER = "# API reference\n\n`python docs/generate_api.py` generates this page from the docstrings."
# The documented names outside `mugen_story.__all__` and `mugen_story.models`, by module.
SUBMODULE_NAMES = {
    "evaluation.captions": ["score_captions"],
    "evaluation.protocols.mugen": ["evaluate_mugen"],
    "evaluation.protocols.retrieval": ["evaluate_retrieval"],
    "evaluation.protocols.storybench": ["evaluate_storybench"],
    "evaluation.sampling": ["sample_clips"],
    "evaluation.statistics": ["cosine_matrix", "cosine_per_row", "kernel_distance", "recall_per_query"],
    "hub_datasets.mugen.play": ["play_dataset"],
    "ranks": ["all_ranks"],
    "video_reader": ["VideoReader"],
}
# Other methods are internal, although other modules call them.
PUBLIC_METHOD_PATTERN = re.compile(
    r"__call__|forward|encode|decode|generate|embed|scale|stream|(from|save)_pretrained|push_to_hub|open"
    r"|(from|to)_(json|bytes|actions|seed)|render|semantic_map|sound|describe|events_between|reset|step"
    r"|read|read_audio|iter_frames"
)
SECTION_PATTERN = re.compile(r"^(Args|Attributes|Returns|Yields|Raises):\n((?:    .*\n?)+)", re.MULTILINE)


def is_project_definition(value):
    """Return whether `value` is a function or a class that this package defines."""
    is_definition = inspect.isclass(value) or inspect.isfunction(inspect.unwrap(value))
    return is_definition and value.__module__.startswith("mugen_story")


def format_section(match):
    """Convert one docstring section to Markdown, with a list item for each `name: description`."""
    title, body = match[1], re.sub(r"\n +", " ", textwrap.dedent(match[2])).strip()
    if title in ("Returns", "Yields"):
        return f"**{title}:** {' '.join(body.split())}\n"
    items = re.sub(r"^([^:\n]+):", r"- `\1`:", body, flags=re.MULTILINE)
    return f"**{title}:**\n\n{items}\n"


def format_signature(function, name):
    """Return the call signature as in the source, so that it does not depend on other packages' versions."""
    node = ast.parse(textwrap.dedent(inspect.getsource(function))).body[0]
    for parameter in ast.walk(node.args):
        if isinstance(parameter, ast.arg):
            parameter.annotation = None
    parameters = re.sub(r"^(self|cls)\b(, )?", "", ast.unparse(node.args))
    return "```text\n" + textwrap.fill(f"{name}({parameters})", 120, subsequent_indent="    ") + "\n```"


def format_docstring(value):
    return SECTION_PATTERN.sub(format_section, inspect.getdoc(value) or "").strip()


def format_class(cls, documented_classes):
    """Yield the Markdown blocks of `cls`. A base class's methods are listed under its first subclass only."""
    yield format_docstring(cls)
    visited_names = set()
    for base in filter(is_project_definition, cls.__mro__):
        method_names = [name for name in vars(base) if name not in visited_names]
        visited_names.update(method_names)
        owner_name = documented_classes.setdefault(base, cls.__name__)
        inherited_names = []
        for name in method_names:
            method = inspect.getattr_static(cls, name)
            method = getattr(method, "__func__", method)
            if not PUBLIC_METHOD_PATTERN.fullmatch(name) or not is_project_definition(method):
                continue
            if owner_name != cls.__name__:
                inherited_names.append(f"`{name}`")
            else:
                yield f"#### {cls.__name__}.{name}"
                yield format_signature(method, name)
                yield format_docstring(method)
        if inherited_names:
            yield f"As for [{owner_name}](#{owner_name.lower()}): {', '.join(inherited_names)}."


def render_api_reference():
    """Return the content of docs/api.md."""
    names_by_module = {mugen_story: mugen_story.__all__, mugen_story.models: sorted(vars(mugen_story.models))}
    names_by_module |= {import_module(f"mugen_story.{path}"): names for path, names in SUBMODULE_NAMES.items()}
    blocks, documented_classes = [HEADER], {}
    for module, names in names_by_module.items():
        blocks.append(f"## {module.__name__}")
        for name in names:
            value = getattr(module, name)
            if name.startswith("_") or not is_project_definition(value):
                continue
            blocks.append(f"### {name}")
            if inspect.isclass(value):
                blocks += format_class(value, documented_classes)
            else:
                blocks += [format_signature(value, name), format_docstring(value)]
    return "\n\n".join(blocks) + "\n"


if __name__ == "__main__":
    OUTPUT_PATH.write_text(render_api_reference(), "utf-8")
