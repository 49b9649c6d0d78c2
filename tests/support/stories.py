"""Test videos whose pixels encode their frame index, and StoryBench annotation files for them."""

import json
from fractions import Fraction

import av
import numpy as np

INDEX_BITS = 10


def create_indexed_frame(index, height=120, width=200):
    """Return a frame with one vertical stripe per bit of `index`, below a red band that identifies the top."""
    frame = np.full((height, width, 3), 128, np.uint8)
    for bit in range(INDEX_BITS):
        frame[:, round(width * (0.2 + 0.06 * bit)) : round(width * (0.26 + 0.06 * bit))] = 235 * (index >> bit & 1) + 10
    frame[: height // 4] = (220, 30, 30)
    return frame


def read_frame_indices(video):
    """Decode the index of each frame that `create_indexed_frame` created."""
    height, width = video.shape[1:3]
    assert (np.abs(video[:, height // 10, width // 2].astype(int) - (220, 30, 30)) < 12).all(), (
        "expected upright RGB frames"
    )
    bits = [video[:, 2 * height // 3, round(width * (0.23 + 0.06 * bit)), 1] > 128 for bit in range(INDEX_BITS)]
    return sum(values.astype(int) << bit for bit, values in enumerate(bits)).tolist()


def write_indexed_video(path, times, height=120, width=200, rotation=0, options=None):
    """Write an mp4 whose frame i starts at `times[i]` seconds. The last entry of `times` is the end of the video."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with av.open(str(path), "w", format="mp4", options=options) as container:
        stream = container.add_stream("libx264", rate=30, options={"crf": "12", "bf": "2"})
        codec = stream.codec_context
        codec.height, codec.width = (width, height) if rotation % 180 else (height, width)
        codec.pix_fmt = "yuv444p" if height % 2 or width % 2 else "yuv420p"
        codec.time_base = stream.time_base = Fraction(1, 120_000)
        if rotation:
            stream.set_display_rotation(rotation)
        ticks = [round(time * 120_000) for time in times]
        packets = []
        for index, tick in enumerate(ticks[:-1]):
            image = np.rot90(create_indexed_frame(index, height, width), -rotation // 90)
            frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(image), format="rgb24")
            frame.pts, frame.time_base = tick, stream.time_base
            packets += stream.encode(frame)
        for packet in packets + stream.encode():
            packet.duration = ticks[ticks.index(packet.pts) + 1] - packet.pts
            container.mux(packet)
    return path


def create_timestamps(fps, seconds):
    """Return the `times` of a video with a constant frame rate."""
    return [Fraction(index) / Fraction(fps) for index in range(round(fps * seconds) + 1)]


def create_annotation(story_id, video, times, **extra_fields):
    """Return a raw StoryBench annotation with one sentence per `(start, end)` in `times`."""
    return {
        "video_name": video,
        "question_info": story_id,
        "background_description": "In the background there is a wall.",
        "sentence_parts": [f"Action {index} happens." for index in range(len(times))],
        "start_times": [start for start, _ in times],
        "end_times": [end for _, end in times],
        **extra_fields,
    }


def write_json(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(content))
    return path


def write_task_files(directory, annotations):
    """Write the three task files of raw `annotations`, in the official format."""
    from mugen_story.hub_datasets.stories.records import TASKS, Story, build_records

    entries = {task: [] for task in TASKS}
    for annotation in annotations:
        times = list(zip(annotation["start_times"], annotation["end_times"]))
        story = Story(
            id=annotation["question_info"],
            video=annotation["video_name"],
            texts=annotation["sentence_parts"],
            times=times,
            background=annotation["background_description"],
        )
        for task, records in build_records(story).items():
            entries[task] += [to_official_record(task, record) for record in records]
    for task in TASKS:
        write_json(directory / f"{task}.json", entries[task])


def to_official_record(task, record):
    """Convert a `Record` to an entry of an official task file."""
    is_action = task == "action_exe"
    return {
        "texts": record.texts,
        "durations": None,
        "exact_frames_per_prompt": record.frames_per_text,
        "background": record.background,
        "npz_video": f"videos/{record.video}.npy",
        "npz_video_start_frame": record.context[0],
        "npz_video_end_frame": record.context[1],
        "npz_gt_video_start_frame": record.context[1] if is_action else 0,
        "npz_gt_video_end_frame": record.spans[-1][1] if is_action else None,
        "skip_frames_after_generation": None if task == "story_gen" else record.context[1],
        "storybench_mode": task,
        "comment": record.id,
    }
