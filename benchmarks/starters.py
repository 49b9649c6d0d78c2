"""Score the starters with the event reader, the pixels and the game state.

python benchmarks/starters.py CLIPS STORIES                       the outputs of `data play` and `data stories`
python benchmarks/starters.py CLIPS STORIES --models MODEL...     starters' names, or directories
"""

import argparse
import json
import random
from collections import Counter
from itertools import cycle, islice
from pathlib import Path

import numpy as np
from PIL import Image
from starter_prompts import EVENT_PROMPTS, FREE_FORM_PROMPTS, STORY_STEPS, TEMPLATE_PROMPTS
from timing import print_header, print_row

import mugen_story as ms
from mugen_story.allocator import keep_freed_memory
from mugen_story.evaluation.judges.prompts import is_fulfilled, parse_prompt
from mugen_story.evaluation.judges.sound_onsets import compute_sync_errors
from mugen_story.evaluation.judges.timed_events import crop_events, extract_timed_events
from mugen_story.evaluation.protocols.cases import Case, Media
from mugen_story.evaluation.protocols.event_metrics import SYNC_TOLERANCE, EventMetrics
from mugen_story.evaluation.protocols.features import FeatureCache
from mugen_story.evaluation.sampling import select_evenly_spaced_rows
from mugen_story.hub_datasets.art.labels import FIRST_SPRITE_LABEL
from mugen_story.hub_datasets.art.packs import load_art_pack
from mugen_story.models.loading import load_model
from mugen_story.models.media_tokenizer import MediaTokenizer
from mugen_story.models.pipelines.auto_pipeline import get_pipeline_class
from mugen_story.models.starters import STARTERS

JUDGE = EventMetrics(ms.EventJudge(), FeatureCache(use_cache=False))
MIN_TRAVEL = 11  # pixels: one tile
SHEET_ROWS, SHEET_FRAMES = 50, 16


def print_rate(name, values):
    values = np.asarray(values, float)
    print_row(name, f"{len(values):,}", f"{100 * values.mean():.1f}%")


def print_decibels(name, count, ratio):
    print_row(name, f"{count:,}", f"{10 * np.log10(ratio):.1f} dB")


def load_clips(args, count):
    return select_evenly_spaced_rows(ms.load_mugen(args.clips, args.split, modalities=["episode", "text"]), count)


def score_video_tokenizer(tokenizer, clips):
    errors = np.zeros((2, 2))
    for episode in (row["episode"] for row in clips):
        video, is_sprite = episode.render(128, 16), episode.semantic_map(128, 16) >= FIRST_SPRITE_LABEL
        reconstruction = tokenizer.decode(tokenizer.encode(video[None]))[0].cpu().numpy()
        squared = np.square(reconstruction.astype(np.float32) - video).mean(3)
        errors += [[squared.sum(), squared.size], [squared[is_sprite].sum(), is_sprite.sum()]]
    for name, (total, count) in zip(("whole frame", "sprites"), errors):
        print_decibels(f"video tokenizer PSNR, {name}", len(clips), 255**2 * count / total)


def measure_camera_travel(video):
    """Return pixels to the right, from how the vertical edges shift between frames. It uses no model."""
    edges, shifts = np.diff(video[..., 1].astype(np.float32), axis=2), np.arange(-14, 15)
    correlations = [(edges[1:, :, 14:-14] * edges[:-1, :, 14 + shift :][..., :99]).sum((1, 2)) for shift in shifts]
    return int(shifts[np.argmax(correlations, 0)].sum())


def check_steps(video, fps, texts, frame_counts, context=None):
    """For each sentence, return whether all its events happen, in order, within its own frames."""
    case = Case(id="", texts=texts, frames_per_text=frame_counts, reference=None, group="", context=context)
    return JUDGE.score_sentences(case, Media(video, fps))[:, 0] != 0


class Scorer:
    """Scores one pipeline. Sample `i` of each figure has the seed `args.seed + i`, and none is discarded."""

    def __init__(self, path, args):
        self.pipe = get_pipeline_class(path).from_pretrained(path).to(args.device)
        self.name, self.args, self.sample_count = path.name, args, args.samples
        batch_size = 16 if args.device == "cpu" else 256
        self.options = {"seed": args.seed, "progress": False, "batch_size": batch_size} | args.settings

    def generate_clips(self, prompts):
        videos = self.pipe(text=prompts, output="video", soundtrack=False, **self.options).video
        return videos, [JUDGE.judge.read(video, self.pipe.fps) for video in videos]

    def save_sheet(self, videos, captions):
        """Write evenly spaced samples as rows of frames, and their captions as lines of text."""
        if self.args.sheets:
            indices = np.unique(np.linspace(0, len(videos) - 1, SHEET_ROWS).astype(int))
            rows = [np.hstack(videos[i][np.linspace(0, len(videos[i]) - 1, SHEET_FRAMES).astype(int)]) for i in indices]
            Image.fromarray(np.vstack(rows)).save(self.args.sheets / f"{self.name}.jpg", quality=90)
            (self.args.sheets / f"{self.name}.txt").write_text("".join(f"{captions[i]}\n" for i in indices))

    def score_tokenizers(self):
        score_video_tokenizer(self.pipe.video_tokenizer, clips := load_clips(self.args, 2 * self.sample_count))
        tokenizer, energies = self.pipe.audio_tokenizer, np.zeros(2)
        for episode in (row["episode"] for row in clips):
            effects = episode.sound(tracks="effects")
            decoded = tokenizer.decode(tokenizer.encode(episode.sound()[None]))[0].cpu().numpy()
            energies += np.square(effects).sum(), np.square(decoded - effects).sum()
        print_decibels("audio tokenizer, SNR of the effects", len(clips), energies[0] / energies[1])

    def score_directions(self):
        auto_texts = []
        for text in load_clips(self.args, 3 * self.sample_count)["auto_text"]:
            directions = {event.horizontal for event in parse_prompt(text)} - {None}
            auto_texts += [(text, *directions)] * (len(directions) == 1)
        is_single = []
        for name, cases in (
            ("short templates", TEMPLATE_PROMPTS),
            ("test clips' auto-text", auto_texts),
            ("free wording", FREE_FORM_PROMPTS),
        ):
            prompts, directions = zip(*islice(cycle(cases), self.sample_count))
            by_reader, by_camera = [], []
            for direction, video, judge_output in zip(directions, *self.generate_clips(prompts)):
                seconds = Counter()
                for event in judge_output.events:
                    seconds[event.horizontal] += event.end - event.start
                by_reader.append(seconds[direction] > seconds["left" if direction == "right" else "right"])
                by_camera.append(measure_camera_travel(video) * (1 if direction == "right" else -1) >= MIN_TRAVEL)
                is_single += list(judge_output.mugens == 1)
            print_rate(f"prompted direction, {name}: by the reader", by_reader)
            print_rate(f"prompted direction, {name}: by the camera", by_camera)
        print_rate("frames with exactly one Mugen", is_single)

    def score_events(self):
        per_kind = self.sample_count // 3 + 1
        prompts = [prompt for choices in EVENT_PROMPTS.values() for prompt in islice(cycle(choices), per_kind)]
        videos, judge_outputs = self.generate_clips(prompts)
        has_event, has_monster = [], []
        for prompt, judge_output in zip(prompts, judge_outputs):
            expected, monsters = parse_prompt(prompt), {event.monster for event in judge_output.events}
            has_event.append(is_fulfilled([event._replace(monster=None) for event in expected], judge_output.events))
            has_monster += [event.monster in monsters for event in expected if event.monster]
        print_rate("the prompt's event happens", has_event)
        for kind, values in zip(EVENT_PROMPTS, np.reshape(has_event, (-1, per_kind))):
            print_rate(f"… {kind}", values)
        print_rate("the named monster is encountered", has_monster)
        self.save_sheet(videos, [f"{prompt} ({result})" for prompt, result in zip(prompts, has_event)])

    def score_conversions(self):
        clips, counts, errors = list(load_clips(self.args, self.sample_count)), np.zeros(2), []
        videos = np.stack([row["episode"].render(128, 16) for row in clips])
        options = {name: value for name, value in self.options.items() if name not in self.args.settings}
        captions = self.pipe(video=videos, output="text", **options).text
        waveforms = self.pipe(video=videos, output="audio", **self.options).audio
        for row, caption, waveform in zip(clips, captions, waveforms):
            actual, expected = Counter(parse_prompt(caption)), Counter(parse_prompt(row["auto_text"]))
            counts += 2 * (actual & expected).total(), actual.total() + expected.total()
            errors += list(
                compute_sync_errors(
                    crop_events(extract_timed_events(row["episode"]), 0, 3), waveform, load_art_pack("builtin")
                )
            )
        print_row("video to text, F1 of events", f"{len(clips):,}", f"{counts[0] / counts[1]:.3f}")
        print_rate("video to audio, right effect within 150 ms", np.array(errors) <= SYNC_TOLERANCE)

    def score_stories(self):
        rng, fps, reference_steps = random.Random(0), self.pipe.fps, []
        short, generated, continued = [], [], []  # (texts, frame counts, context, background)
        rows = ms.load_storybench(self.args.stories, None, "story_gen", self.args.split, 128, fps)
        for row in islice((row for row in rows if len(row["texts"]) >= 3), self.sample_count):
            length = min(rng.randint(2, 4), len(row["texts"]) - 1)
            first = rng.randint(1, len(row["texts"]) - length)
            texts, frame_counts = (row[name][first : first + length] for name in ("texts", "frames_per_text"))
            context, target = np.split(row["target"], [sum(row["frames_per_text"][:first])])
            reference_steps.append(check_steps(target[: sum(frame_counts)], fps, texts, frame_counts, context))
            generated.append((texts, frame_counts, None, row["background"]))
            continued.append((texts, frame_counts, context[-8:].copy(), row["background"]))
            short.append((rng.sample(STORY_STEPS, length), [rng.randint(12, 20) for _ in range(length)], None, None))
        groups = {
            "short steps, in any order": short,
            "test levels' sentences": generated,
            "the same, continuing the true video": continued,
        }
        for name, stories in groups.items():
            videos = self.pipe(*map(list, zip(*stories)), **self.options).video
            steps = [check_steps(video, fps, *story[:3]) for video, story in zip(videos, stories)]
            self.print_steps(name, steps)
            if stories is short:
                print_rate(
                    "frames with exactly one Mugen",
                    np.hstack([JUDGE.judge.read(video, fps).mugens == 1 for video in videos]),
                )
                self.save_sheet(videos, [f"{' '.join(story[0])} {result}" for story, result in zip(stories, steps)])
        self.print_steps("the true video of those sentences", reference_steps)

    @staticmethod
    def print_steps(name, steps):
        print_rate(f"story steps in their time: {name}", np.concatenate(steps))
        print_rate("… stories with every step", [story.all() for story in steps])

    def score_long_stories(self):
        rng, fps, is_stable = random.Random(1), self.pipe.fps, []
        stories = [(rng.choice(["snow", "space"]), rng.choices(STORY_STEPS, k=10)) for _ in range(self.sample_count)]
        themes, texts = map(list, zip(*stories))
        videos = self.pipe(texts, [[round(2 * fps)] * 10] * len(texts), background=themes, **self.options).video
        for theme, video in zip(themes, videos):
            is_bright = np.median(video[:, ::4, ::4], (1, 2, 3)) > 110
            is_single = JUDGE.judge.read(video, fps).mugens == 1
            is_stable.append((is_bright == (theme == "snow")).all() and is_single.mean() >= 0.95)
        print_rate("20 s stories that keep their theme, and one Mugen in 95% of frames", is_stable)


def main():
    clip_sections, story_sections = ["tokenizers", "directions", "events", "conversions"], ["stories", "long_stories"]
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("clips")
    parser.add_argument("stories")
    parser.add_argument("--models", nargs="+", default=["generator", "story", "compact_tokenizer"])
    parser.add_argument(
        "--only", nargs="+", choices=clip_sections + story_sections, default=clip_sections + story_sections
    )
    parser.add_argument("--samples", type=int, default=200)
    parser.add_argument("--split", default="test")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--settings", type=json.loads, default={}, help="sampling settings as JSON, not the defaults")
    parser.add_argument("--sheets", type=Path, help="a directory for contact sheets of 50 samples")
    args = parser.parse_args()
    keep_freed_memory()
    for model in args.models:
        path = ms.starter(model) if model in STARTERS else Path(model)
        print_header(f"{path.name} {json.dumps(args.settings) if args.settings else ''}".strip(), "Of", "Result")
        if (path / "config.json").is_file():
            tokenizer = load_model(path, MediaTokenizer, "video tokenizer").to(args.device)
            score_video_tokenizer(tokenizer, load_clips(args, 2 * args.samples))
            continue
        scorer = Scorer(path, args)
        for section in story_sections if isinstance(scorer.pipe, ms.StoryPipeline) else clip_sections:
            if section in args.only:
                getattr(scorer, f"score_{section}")()


if __name__ == "__main__":
    main()
