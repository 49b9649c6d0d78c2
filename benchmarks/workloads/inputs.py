"""Synthetic input files for the workloads. Each `write_*` function fills `output_directory`."""

import json
import random
import zipfile
from argparse import Namespace
from itertools import islice
from math import sqrt
from pathlib import Path
from typing import Any

import mugen_story as ms

_SENTENCES = ("Mugen walks to the right", "Mugen climbs a ladder", "Mugen jumps over a snail", "Mugen runs to the left")
_PAPER_WIDTH, _PAPER_MILLION_PARAMETERS = 240, 21.8  # of the video VQ-VAE


def _write_jsonl(path: Path, entries: list[dict[str, Any]]) -> None:
    path.write_text("".join(f"{json.dumps(entry)}\n" for entry in entries))


def _play_clip(seed: int) -> Any:
    from mugen_story.hub_datasets.mugen.play import play_samples, resolve_players

    sample = next(play_samples(seed, "train", range(1000), resolve_players(None), whole_levels=False))
    return ms.Episode.from_bytes(sample.members["state"])


def sample_sentences(count: int, seed: int) -> list[str]:
    return random.Random(seed).choices(_SENTENCES, k=count)


def write_episode(output_directory: str, frame_count: int, seed: int) -> None:
    """Write the first `frame_count` frames of the first episode that is long enough."""
    for level in map(ms.Level.from_seed, range(seed, seed + 10_000)):
        for player in ms.PLAYERS.values():
            if len(episode := ms.Episode.from_actions(level, player.play(level))) >= frame_count:
                return episode[:frame_count].to_json(Path(output_directory, "game.json"))


def write_release(output_directory: str, clip_count: int, seed: int) -> None:
    """Write one clip and its audio under many ids. Empty files give the zip a directory of realistic size."""
    from mugen_story.media import encode_audio

    clip, entries = _play_clip(seed), []
    annotations = [{"type": "auto", "text": clip.describe()}]
    with zipfile.ZipFile(Path(output_directory, "coinrun.zip"), "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("coinrun/agent/clip.json", json.dumps(json.loads(clip.to_json()), indent=2))
        archive.writestr("coinrun/agent/clip.wav", encode_audio(clip.sound(), "wav"))
        for index in range(clip_count):
            clip_id = f"model_of_the_usual_length_seed_102_level_{index:06d}_video_frames_0000_to_0095"
            video = {"id": clip_id, "json_file": "agent/clip.json", "audio_file": "agent/clip.wav"}
            entries.append({"video": video, "annotations": annotations})
            for name in (f"agent/video_metadata/{clip_id}.json", f"agent/audios/{clip_id}.wav"):
                archive.writestr(f"coinrun/{name}", b"")
        archive.writestr("coinrun/coinrun_dataset_jsons/release/train.json", json.dumps({"data": entries}))


def write_story_videos(output_directory: str, video_count: int, seed: int) -> None:
    """Write videos of 4 s and 256 px, with two sentences each."""
    from mugen_story.media import encode_mp4

    video, rows = encode_mp4(_play_clip(seed).render(256), 24), []
    for index in range(video_count):
        Path(output_directory, f"{index}.mp4").write_bytes(video)
        for start, text in zip((0, 2), sample_sentences(2, seed + index)):
            rows.append({"video": f"{index}.mp4", "text": text, "start": start, "end": start + 2})
    _write_jsonl(Path(output_directory, "stories.jsonl"), rows)


def write_narratives(output_directory: str, count: int, seed: int) -> None:
    """Write narratives with precomputed splits, so that no language model runs."""
    entries, splits, keyframes = [], [], [f"{15 + 30 * index:06d}" for index in range(10)]
    for index in range(count):
        sentences = [f"{text} at step {index}" for text in sample_sentences(3, seed + index)]
        words = " and ".join(sentences).split()
        actor = {
            "actor_name": "Mugen",
            "caption": " ".join(words),
            "keyframe_selection_indices": [0, 4, 8],
            "recording_start_time_ms_since_epoch": 0,
            "time_alignment": [
                {"referenced_word": word, "start_ms": 100 * word_index, "end_ms": 100 * word_index + 90}
                for word_index, word in enumerate(words)
            ],
            "traces": [
                [
                    {"time_ms_since_epoch": 100 * word_index + 50, "kf_idx": 3 * word_index // len(words) * 4}
                    for word_index in range(len(words))
                ]
            ],
        }
        video = {"vidln_id": index, "dataset_id": "oops_train", "video_id": str(index), "keyframe_names": keyframes}
        entries.append(video | {"actor_narratives": [actor]})
        split = {"actor_name": "Mugen", "llm_split_1": ". ".join(sentences)}
        splits.append({"vidln_id": index, "actor_narratives": [split]})
    _write_jsonl(Path(output_directory, "narratives.jsonl"), entries)
    Path(output_directory, "splits.json").write_text(json.dumps(splits))


def write_captions(output_directory: str, data: str, seed: int) -> None:
    """Write one caption per clip."""
    clips = ms.ShardFolder.open(data)
    ids = [json.loads(members["json"])["id"] for shard in clips.manifest.shards for members in clips.read(shard)]
    rows = [{"id": clip_id, "text": text} for clip_id, text in zip(ids, sample_sentences(len(ids), seed))]
    _write_jsonl(Path(output_directory, "captions.jsonl"), rows)


def write_checkpoint(output_directory: str, million_parameters: int, seed: int) -> None:
    """Write a random video VQ-VAE. The weights from which `convert` infers its shape have their original names."""
    import torch

    from mugen_story.models import VideoVQVAE, VideoVQVAEConfig

    torch.manual_seed(seed)
    config = VideoVQVAEConfig(width=2 * round(_PAPER_WIDTH / 2 * sqrt(million_parameters / _PAPER_MILLION_PARAMETERS)))
    weights = {
        key.replace(".blocks.", ".res_stack.").replace(".layers.", ".block."): value
        for key, value in VideoVQVAE(config).state_dict().items()
    }
    weights["encoder.convs.0.conv.weight"] = weights.pop("encoder.steps.0.weight")
    weights["codebook.embeddings"] = weights.pop("quantizer.codes")
    settings = Namespace(resolution=config.size, sequence_length=config.frames, downsample=config.downsample)
    torch.save({"state_dict": weights, "hyper_parameters": {"args": settings}}, Path(output_directory, "vqvae.ckpt"))


def write_story_file(output_directory: str, seconds: int, seed: int) -> None:
    lines = [f"  - {text}: 2s" for text in sample_sentences(seconds // 2, seed)]
    Path(output_directory, "story.yaml").write_text("\n".join(["background: snow", "sentences:", *lines]))


def write_reports(output_directory: str, count: int) -> None:
    """Write copies of a report that ships with the demo."""
    content = (Path(ms.__file__).parent / "spaces/demo/reports/text-to-video.json").read_bytes()
    for index in range(count):
        Path(output_directory, f"{index}.json").write_bytes(content)


def write_story_samples(output_directory: str, data: str, row_count: int) -> None:
    """Write two models' samples: the ground truth, and its mirror image."""
    import numpy as np

    for row in islice(ms.load_storybench(data, modalities=["video"]), row_count):
        for name, video in (("first", row["target"]), ("second", row["target"][:, :, ::-1])):
            Path(output_directory, name).mkdir(exist_ok=True)
            np.save(Path(output_directory, name, f"{row['id']}.0.npy"), video)


def write_answered_study(output_directory: str, study_directory: str) -> None:
    """Copy a study and answer every item. A fake clock avoids waiting for playback."""
    import shutil
    from itertools import count

    from mugen_story.evaluation.study.assignment import AssignmentService
    from mugen_story.evaluation.study.storage import Study
    from mugen_story.evaluation.study.tasks import CAPTION

    shutil.copytree(study_directory, output_directory, dirs_exist_ok=True)
    service = AssignmentService(Study.open(output_directory), clock=count(0, 60).__next__)
    while item := service.assign_item("script")["item"]:
        for position in item["unplayed"]:
            service.record_playback(item["token"], position)
        service.submit_answers(
            item["token"],
            {question: _SENTENCES[0] if question == CAPTION else "left" for question in item["questions"]},
        )
