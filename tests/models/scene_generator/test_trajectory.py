"""Trajectories, their labels and their prompts."""

import random

import numpy as np
import torch

from mugen_story.evaluation.judges.prompts import parse_prompt
from mugen_story.evaluation.judges.timed_events import extract_timed_events
from mugen_story.hub_datasets.game import prompt_sampling
from mugen_story.hub_datasets.game.encounters import find_encounters
from mugen_story.models.scene_generator import trajectory
from mugen_story.models.scene_generator.trajectory_constraints import count_violations
from mugen_story.models.scene_tokenizer.scene_schema import CELL_SIZE, Scene
from mugen_story.training.data.scene_labels import create_scene_labels
from mugen_story.training.data.trajectory_labels import TrajectoryLabels

FRAME_INDICES = np.arange(16) * 6


def test_camera_deltas_are_recovered_from_tokens(clips):
    for clip in clips[:20]:
        scene = Scene.from_ids(create_scene_labels(clip, FRAME_INDICES, 512).to_ids()[None])
        expected_deltas = TrajectoryLabels(clip, FRAME_INDICES).rows[:, trajectory.DELTA_X] - trajectory.MAX_DELTA_X
        assert torch.equal(trajectory.compute_camera_deltas(scene, 512, 0.4)[0], expected_deltas)


def test_trajectory_positions_match_pickups_and_encounters(clips):
    pickup_count = encounter_count = 0
    for clip in clips:
        labels = TrajectoryLabels(clip, FRAME_INDICES)
        rows_with_start = labels.get_trajectory(0, 16, starts_video=True)
        previous_rows, rows = rows_with_start[:-1], rows_with_start[1:]
        assert torch.equal(trajectory.append_positions(rows[:, : trajectory.X], previous_rows), rows)
        columns, cell_rows = trajectory.compute_pickup_cells(previous_rows, rows)
        for frame in rows[:, trajectory.PICKUP].nonzero()[:, 0].tolist():
            assert labels.get_level_tiles(frame - 1)[columns[frame], cell_rows[frame]] == rows[frame, trajectory.PICKUP]
            pickup_count += 1
        for frame, monster in labels.encountered_monsters.items():
            position = torch.stack(trajectory.compute_encounter_positions(previous_rows, rows), 1)[frame]
            assert ((position - labels.monsters[frame, monster, 1:]).abs() < CELL_SIZE).all()
            encounter_count += 1
    assert min(pickup_count, encounter_count) > 20


def test_sampled_prompt_has_only_true_events_and_every_death(clips, monkeypatch):
    monkeypatch.setattr(prompt_sampling, "augment_text", lambda text, rng: text)
    death_count = 0
    for seed, clip in enumerate(clips * 3):
        prompt = prompt_sampling.sample_prompt(clip, find_encounters(clip), random.Random(seed))
        specs, events = parse_prompt(prompt), extract_timed_events(clip)
        for spec in specs:
            if spec.kind in ("coin", "gem", "stomp", "over"):
                assert any(map(spec.matches, events)), prompt
        if clip.frames["is_killed"][-7]:
            assert {"killed", "die"} & {spec.kind for spec in specs}, prompt
            death_count += 1
    assert death_count


def test_trajectory_violations_are_counted():
    def count_frame_violations(*frames):
        rows = torch.zeros(1, 1 + len(frames), trajectory.Y + 1, dtype=torch.long)
        rows[0, :, [trajectory.ACTION, trajectory.X, trajectory.Y]] = torch.tensor([(0, 110, 33), *frames])
        return int(count_violations(rows, is_complete=True))

    stand, walk_right, jump_up, jump_down = 0, 15, 19, 20
    assert count_frame_violations((walk_right, 118, 33), (jump_up, 118, 50), (jump_up, 130, 60), (stand, 134, 55)) == 0
    assert count_frame_violations((walk_right, 102, 33), (stand, 102, 33)) == 1
    assert count_frame_violations((jump_up, 110, 50), (stand, 110, 33)) == 1
    assert count_frame_violations((stand, 110, 33), (jump_down, 110, 20), (stand, 110, 11)) == 1  # through the floor
