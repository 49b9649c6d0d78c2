"""Measure the event reader's F1 on test clips at 5, 7.5 and 10 fps, as rendered and as a tokenizer reconstructs them.

The script prints a table, followed by the content of the reader's reliability.json.
"""

import argparse
import json
from collections import defaultdict

import numpy as np
from device_options import parse_args_with_device
from timing import print_header, print_row
from transformers import AutoModel

import mugen_story as ms
from mugen_story.allocator import keep_freed_memory
from mugen_story.evaluation.judges.timed_events import (
    compute_f1,
    count_event_matches,
    crop_events,
    extract_timed_events,
)
from mugen_story.evaluation.sampling import select_evenly_spaced_rows

CLIP_COUNT = 1500
FRAME_COUNTS = (16, 24, 32)
CONDITIONS = ("engine", "reconstructed")
EVENT_GROUPS = {
    "movements": ("stand", "walk", "jump", "climb", "hang", "die"),
    "coins and gems": ("coin", "gem"),
    "kills and deaths, with the monster": ("stomp", "killed"),
    "jumps over, with the monster": ("over",),
}


def count_matches(args: argparse.Namespace) -> dict[tuple[str, str], list]:
    """Return each clip's result of `count_event_matches`, by row label and condition."""
    judge = ms.EventJudge(args.reader)
    tokenizer = AutoModel.from_pretrained(args.tokenizer).to(args.device)
    rows = select_evenly_spaced_rows(ms.load_mugen(args.clips, "test", modalities=["episode"]), CLIP_COUNT)
    counts = defaultdict(list)
    for index, row in enumerate(rows):
        frame_count = FRAME_COUNTS[index % len(FRAME_COUNTS)]
        fps = frame_count / 3.2
        end_seconds = (frame_count - 1) / fps
        rendering = row["episode"].render(128, frame_count)
        reconstruction = tokenizer.decode(tokenizer.encode(rendering[None]))[0].cpu().numpy()
        true_events = crop_events(extract_timed_events(row["episode"]), 0, end_seconds)
        for condition, video in zip(CONDITIONS, (rendering, reconstruction)):
            detected_events = crop_events(judge.read(video, fps).events, 0, end_seconds)
            for label in ("all", f"all, at {fps:g} fps"):
                counts[label, condition].append(count_event_matches(detected_events, true_events, fps))
            for label, event_types in EVENT_GROUPS.items():
                detected_subset = [event for event in detected_events if event.kind in event_types]
                true_subset = [event for event in true_events if event.kind in event_types]
                counts[label, condition].append(count_event_matches(detected_subset, true_subset, fps))
    return counts


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("clips")
    parser.add_argument("tokenizer")
    parser.add_argument("reader", nargs="?", help="default: the starter")
    args = parse_args_with_device(parser)
    keep_freed_memory()
    counts = count_matches(args)
    f1_scores = {key: compute_f1(np.array(values)) for key, values in counts.items()}
    print_header("Events", "How many", "As drawn", "Reconstructed")
    labels = dict.fromkeys(label for label, _ in counts)
    for label in sorted(labels, key=lambda label: not label.startswith("all")):
        event_count = np.sum(counts[label, "engine"], 0)[3]
        print_row(label, f"{event_count:,}", *(f"{f1_scores[label, condition]:.3f}" for condition in CONDITIONS))
    print(json.dumps({condition: round(f1_scores["all", condition], 3) for condition in CONDITIONS}))


if __name__ == "__main__":
    main()
