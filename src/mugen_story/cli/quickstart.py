"""`mugen-story quickstart`: a resumable sequence of steps, whose results are collected on one HTML page."""

import logging
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from mugen_story.errors import MugenStoryError
from mugen_story.evaluation.coco_java import preload_meteor
from mugen_story.file_names import list_paths
from mugen_story.media import encode_mp4
from mugen_story.models.pipelines.pipeline_mugen import MugenPipeline
from mugen_story.models.pipelines.pipeline_story import StoryPipeline
from mugen_story.models.starters import starter
from mugen_story.models.utils.devices import get_default_device
from mugen_story.pages import Section, create_figure, write_page
from mugen_story.subtitles import burn_in_subtitles, upscale_frames

logger = logging.getLogger(__name__)

PROMPTS = (
    "Mugen walks to the right and collects a coin",
    "Mugen climbs up on a ladder",
    "Mugen hops over a frog",
    "Mugen stomps on a snail in space",
    "the cat runs left and grabs a diamond",
    "Mugen is killed by a bee",
    "Mugen jumps up to the left to a platform, and walks to the left",
    "Mugen drops down to the ground, then runs right",
)
STORY = {  # the duration of each sentence, in seconds
    "Mugen runs to the right.": 2,
    "Mugen climbs up a ladder.": 1.5,
    "Mugen walks to the right and collects two coins.": 1.5,
    "Mugen jumps over a slime.": 1.5,
    "Mugen jumps down to the ground.": 1,
    "Mugen runs to the left.": 2,
}
CLIP_COUNT = 2000
EVALUATION_CLIP_COUNT = 60
FINETUNE_MINUTES = 1.0
_FROM_SCRATCH_CLIP_COUNT = 8000
_TINY_CLIP_COUNT = 40
# Time limits. The recipes finish earlier on two recent cores; on slower ones, their schedules are shortened.
_TOKENIZER_MINUTES = 3.0
_GENERATOR_MINUTES = 8.0
_STARTER_TITLE = "mugen-story quickstart"


def run_quickstart(output_directory: Path, *, from_scratch: bool = False, tiny: bool = False) -> Path:
    """Run all steps, and rewrite the page after each one that adds to it.

    Data generation and training are skipped if they are complete, and resumed if they were interrupted.

    Args:
        output_directory: A new or empty directory, or that of a previous run in the same mode.
        from_scratch: Train a tokenizer and a generator instead of using the starters.
        tiny: Train from scratch with the `tiny` recipes.

    Returns:
        The absolute path of the page.
    """
    start_time = time.monotonic()
    quickstart = _Quickstart(output_directory, from_scratch=from_scratch or tiny, tiny=tiny)
    quickstart.check_output_directory()
    page_path, steps = quickstart.page_path.absolute(), quickstart.list_steps()
    for step_number, (description, run_step) in enumerate(steps.items(), 1):
        logger.info("[%d/%d] %s", step_number, len(steps), description)
        previous_section_count = len(quickstart.sections)
        run_step()
        if len(quickstart.sections) > previous_section_count:
            is_complete = step_number == len(steps)
            quickstart.save_page(is_complete)
            if previous_section_count == 0 and not is_complete:
                print(f"The first videos are ready. Open {page_path}", flush=True)
    logger.info("Done in %.1f minutes.", (time.monotonic() - start_time) / 60)
    return page_path


@dataclass
class _Quickstart:
    """The steps of both modes. Training and evaluation are imported late, to avoid delaying the first videos."""

    directory: Path
    from_scratch: bool
    tiny: bool
    sections: list[Section] = field(default_factory=list)
    runs: dict[str, dict[str, Any]] = field(default_factory=dict)  # the content of run.json, by plot title

    @property
    def page_path(self) -> Path:
        return self.directory / "index.html"

    @property
    def recipe_size(self) -> str:
        return "tiny" if self.tiny else "cpu"

    def list_steps(self) -> dict[str, Callable[[], None]]:
        if self.from_scratch:
            return {
                "Playing the game": self.generate_clips,
                "Training the video tokenizer": self.train_tokenizer,
                "Encoding the clips": self.tokenize_clips,
                "Training the generator": self.train_generator,
                "Generating videos": self.add_training_results,
            }
        return {
            "Generating videos": self.add_starter_videos,
            "Generating a story": self.add_starter_story,
            "Playing the game": self.generate_clips,
            "Fine-tuning the generator": self.finetune_generator,
            "Evaluating the generator": self.evaluate_generator,
        }

    def check_output_directory(self) -> None:
        has_clips, has_tokenizer = (self.directory / "clips").is_dir(), (self.directory / "tokenizer").is_dir()
        if self.from_scratch:
            can_resume = has_clips and (has_tokenizer or not self.page_path.exists())
        elif has_clips and has_tokenizer:
            raise MugenStoryError(
                f"{self.directory} contains a quickstart from scratch. Add --from-scratch, or choose a new --out."
            )
        else:
            can_resume = self.page_path.is_file() and f"<title>{_STARTER_TITLE}".encode() in self.page_path.read_bytes()
        if not can_resume and (self.directory.is_file() or list_paths(self.directory)):
            raise MugenStoryError(f"The output directory {self.directory} is not empty. Pass a new one as --out.")

    def save_page(self, is_complete: bool) -> None:
        if self.from_scratch:
            title = "mugen-story from scratch"
            introduction = "These models were trained from scratch on this machine, in minutes, on game clips only."
        else:
            title = _STARTER_TITLE
            introduction = "These models ship with the package, and were trained on game clips only."
        if not is_complete:
            introduction += " More steps are running: reload this page."
        write_page(self.page_path, title, introduction, self.sections)

    def generate_clips(self) -> None:
        from mugen_story.hub_datasets.mugen.play import play_dataset

        clip_count = CLIP_COUNT
        if self.from_scratch:
            clip_count = _TINY_CLIP_COUNT if self.tiny else _FROM_SCRATCH_CLIP_COUNT
        play_dataset(self.directory / "clips", clip_count)

    def train_tokenizer(self) -> None:
        self.runs["Video tokenizer"] = self._run_recipe(
            f"video-tokenizer-{self.recipe_size}", data="clips", output="tokenizer", max_minutes=_TOKENIZER_MINUTES
        )

    def tokenize_clips(self) -> None:
        from mugen_story.training.data.token_shards import tokenize_dataset

        tokenize_dataset(self.directory / "clips", self.directory / "tokens", [self.directory / "tokenizer"])

    def train_generator(self) -> None:
        self.runs["Generator"] = self._run_recipe(
            f"generator-{self.recipe_size}", data="tokens", output="generator", max_minutes=_GENERATOR_MINUTES
        )

    def add_training_results(self) -> None:
        generator_path, tokenizer_path = self.directory / "generator", self.directory / "tokenizer"
        usage = f"For more, pass `--model {generator_path}` to `mugen-story generate`."
        summaries = [(name, run["summary"]) for name, run in self.runs.items()]
        latest_samples = max(tokenizer_path.glob("samples/step-*"), default=tokenizer_path)
        reconstructions = [path.read_bytes() for path in list_paths(latest_samples, "*.mp4")]
        self.sections += [
            _generate_video_section(generator_path, usage),
            Section("Loss curves", table=[("Model", "Result"), *summaries], figures=[_plot_losses(self.runs)]),
            Section(
                "Tokenizer reconstructions",
                "Held-out clips, each beside its reconstruction. The generator's output cannot be sharper than these.",
                videos=[("Original and reconstruction", video) for video in reconstructions],
                wide_videos=True,
            ),
        ]

    def add_starter_videos(self) -> None:
        usage = 'For more, run `mugen-story generate --text "…" --out clip.mp4`. Unmute the videos for their audio.'
        self.sections.append(_generate_video_section(starter("generator"), usage))

    def add_starter_story(self) -> None:
        pipe = StoryPipeline.from_pretrained(starter("story")).to(get_default_device())
        frame_counts = [round(seconds * pipe.fps) for seconds in STORY.values()]
        frames = pipe(list(STORY), frame_counts, background="snow", seed=0).video
        video = encode_mp4(burn_in_subtitles(frames, list(zip(STORY, frame_counts))), pipe.fps)
        text = "One sample, not cherry-picked. Write your own, and run `mugen-story story story.yaml --out story.mp4`."
        self.sections.append(Section("A story", text, videos=[(" ".join(STORY), video)], wide_videos=True))

    def finetune_generator(self) -> None:
        run = self._run_recipe("generator-finetune", data="clips", output="generator", max_minutes=FINETUNE_MINUTES)
        text = (
            "The starter was trained on similar clips, so it changes little. "
            f"The fine-tuned model is in {self.directory / 'generator'}."
        )
        figure = _plot_losses({"Text to video": run}, loss_key="text->video_loss")
        self.sections.append(Section("Fine-tuning on new clips", text, figures=[figure]))

    def evaluate_generator(self) -> None:
        preload_meteor()
        from mugen_story.evaluation.protocols.mugen import evaluate_mugen
        from mugen_story.evaluation.protocols.page import build_score_table, write_report
        from mugen_story.evaluation.sampling import sample_clips

        pipe = MugenPipeline.from_pretrained(self.directory / "generator").to(get_default_device())
        clips_path, sample_directory = self.directory / "clips", self.directory / "report-samples"
        sample_clips(pipe, clips_path, sample_directory, ("text", "video"), split="test", limit=EVALUATION_CLIP_COUNT)
        report = evaluate_mugen(
            clips_path, sample_directory, tokenizer=pipe.video_tokenizer, name="fine-tuned", limit=EVALUATION_CLIP_COUNT
        )
        report_path = write_report(report, self.directory / "report", overwrite=True)
        text = f"On the auto-text of {report.about['rows']} test clips. The full report is {report_path}."
        self.sections.append(Section("Scores", text, table=build_score_table(report, with_intervals=False)))

    def _run_recipe(self, name: str, *, data: str, output: str, max_minutes: float) -> dict[str, Any]:
        """`data` and `output` are subdirectories of `self.directory`."""
        from mugen_story.training.recipe import load_recipe
        from mugen_story.training.run import train

        return train(load_recipe(name), self.directory / data, self.directory / output, max_minutes=max_minutes)


def _generate_video_section(model_path: Path, usage: str) -> Section:
    pipe = MugenPipeline.from_pretrained(model_path).to(get_default_device())
    outputs: Any = pipe(text=PROMPTS, output="video", seed=0)
    waveforms: Iterable[Any] = [None] * len(PROMPTS) if outputs.audio is None else outputs.audio
    videos = [encode_mp4(upscale_frames(video), pipe.fps, audio) for video, audio in zip(outputs.video, waveforms)]
    text = f"One sample per prompt, not cherry-picked. {usage}"
    return Section("Videos from text", text, videos=list(zip(PROMPTS, videos)))


def _plot_losses(runs: dict[str, dict[str, Any]], loss_key: str = "loss") -> Any:
    figure, axes = create_figure(1, len(runs), 3.6)
    for subplot, (title, run) in zip(axes, runs.items()):
        for key, label, style in ((loss_key, "training", "-"), (f"eval_{loss_key}", "validation", "o")):
            logs = [entry for entry in run["history"] if key in entry]
            subplot.plot([entry["step"] for entry in logs], [entry[key] for entry in logs], style, label=label)
        subplot.set(title=title, xlabel="step", ylabel="loss", yscale="log")
        subplot.yaxis.set_major_formatter("{x:g}")
        subplot.yaxis.set_minor_formatter("{x:g}")
        subplot.legend(frameon=False)
    return figure
