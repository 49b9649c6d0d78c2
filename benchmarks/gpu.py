"""All the GPU work, in 25 minutes of one H100 or H200 with 16 cores.

It runs the CUDA tests, the benchmarks beside the original, a few steps of every `paper` recipe, the three `gpu`
recipes, and the starters' figures for their results. Each job writes OUTPUT/logs/NAME.log. Run it again to resume.

python benchmarks/gpu.py OUTPUT --original CHECKOUT    a checkout of mugen-org/MUGEN_baseline
python benchmarks/gpu.py OUTPUT --rehearse             every job on a CPU, with tiny models
"""

import argparse
import os
import shlex
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
STAGES = ("tests", "benchmarks", "papers", "tokenizer", "generators", "scores")
TOKENIZER_MINUTES, STARTUP_MINUTES, SCORING_MINUTES = 3.5, 0.8, 2
FEW_STEPS = "--max_steps 3 --logging_steps 1 --save_strategy no --eval_steps 3 --set evaluation_rows=2"
TINY_TRANSFORMER = "--set model.width=48 --set model.layers=1 --set model.heads=2"
REHEARSAL_CHANGES = {
    "video-tokenizer-gpu": "--set model.width=8 --set data.cached_frames=64",
    "generator-gpu": TINY_TRANSFORMER,
    "story-gpu": TINY_TRANSFORMER,
}


@dataclass
class Job:
    """Python's command line, the jobs that must succeed first, and those that must only have ended."""

    arguments: str
    requires: tuple[str, ...] = ()
    after: tuple[str, ...] = ()
    has_deadline: bool = False  # its --max-minutes is the time that remains when it starts
    environment: dict[str, str] = field(default_factory=dict)


def create_data_job(command, process_count, requires=(), after=()):
    with socket.create_server(("127.0.0.1", 0)) as server:
        launcher = f"-m torch.distributed.run --nproc-per-node {process_count} --master-port {server.getsockname()[1]}"
    environment = {"CUDA_VISIBLE_DEVICES": "", "GLOO_SOCKET_IFNAME": socket.if_indextoname(1)}
    return Job(
        f"{launcher * (process_count > 1)} -m mugen_story data {command}", requires, after, environment=environment
    )


def create_jobs(args):
    """Return each stage's jobs by name. Paths are relative to the output directory."""
    device, scale = ("cpu", 500) if args.rehearse else ("cuda", 1)
    process_count = 1 if args.rehearse else max((os.cpu_count() or 1) // 3, 1)

    def format_train_command(recipe, data, name, options=""):
        if args.rehearse:
            options += f" {FEW_STEPS} --per_device_train_batch_size 2 {REHEARSAL_CHANGES.get(recipe, '')}"
            recipe = recipe.replace("paper-pretrain", "tiny").replace("paper", "tiny")
        return f"-m mugen_story train {recipe} --data data/{data} --output-dir runs/{name} {options}"

    def create_paper_job(recipe, data, requires, after, options=""):
        options += f" {FEW_STEPS} --dataloader_num_workers 1"
        return {recipe: Job(format_train_command(recipe, data, recipe, options), requires, after)}

    def create_score_job(model, sections):
        options = (
            f"--models runs/{model} --only {sections} --device {device} --samples {max(200 // scale, 2)} --sheets logs"
        )
        return Job(f"{quote_script_path('starters.py')} data/frames data/few-stories {options}", (model,))

    def quote_script_path(name):
        return shlex.quote(str(ROOT / "benchmarks" / name))

    cuda_tests = ["tests/models", "tests/training/test_gpu_training.py"]
    pytest = f"-m pytest -q -p no:cacheprovider {shlex.join(str(ROOT / path) for path in cuda_tests)}"
    original = f"{quote_script_path('models.py')} {shlex.quote(str(args.original))} --device {device}"
    original += " --tiny" * args.rehearse
    stages = {
        "benchmarks": {
            "benchmarks": Job(
                f"{original} --only sampling gpt-training gpt-training-32 vqvae-training --profile logs/profile.txt",
                environment={"OMP_NUM_THREADS": "4"},
            )
        },
        "data": {
            "few-clips": create_data_job("play data/few-clips --clips 64", 1),  # and compiles the game
            "few-stories": create_data_job(
                f"stories data/few-stories --stories {max(6000 // scale, 60)} --seed 3", 1, ("few-clips",)
            ),
            "frames": create_data_job(
                f"play data/frames --clips {40_000 // scale} --seed 7", process_count, ("few-clips",)
            ),
            "clips": create_data_job(
                f"play data/clips --clips {100_000 // scale} --seed 8", process_count, ("frames",), ("benchmarks",)
            ),
            "stories": create_data_job(
                f"stories data/stories --stories {12_000 // scale} --seed 8",
                process_count,
                ("frames",),
                ("benchmarks",),
            ),
        },
        # Nothing else uses the GPU, or many cores, until the benchmarks have ended.
        "tests": {"tests": Job(f"{pytest} -k 'cuda or triton or static'", ("few-clips",), ("benchmarks",))},
        "papers": {
            "backbones": Job(f"{quote_script_path('random_backbones.py')} backbones"),
            **create_paper_job("video-vqvae-paper", "few-clips", ("few-clips",), ("benchmarks",)),
            **create_paper_job("audio-vqvae-paper", "few-clips", ("few-clips",), ("benchmarks",)),
            **create_paper_job(
                "cvivit-paper",
                "few-clips",
                ("few-clips", "backbones"),
                ("audio-vqvae-paper",),
                "--set data.perceptual_model=backbones/resnet",
            ),
            **create_paper_job(
                "retriever-paper",
                "few-clips",
                ("few-clips", "backbones"),
                ("video-vqvae-paper",),
                "--texts auto --set data.text_backbone=backbones/distilbert",
            ),
            **create_paper_job(
                "generator-paper",
                "few-clips",
                ("video-vqvae-paper",),
                (),
                "--texts auto --tokenizer runs/video-vqvae-paper",
            ),
            **create_paper_job(
                "story-paper-pretrain", "few-clips", ("cvivit-paper",), (), "--tokenizer runs/cvivit-paper"
            ),
            **create_paper_job(
                "story-paper",
                "few-clips",
                ("cvivit-paper",),
                ("story-paper-pretrain",),
                "--tokenizer runs/cvivit-paper",
            ),
        },
        "tokenizer": {
            "tokenizer": Job(
                format_train_command(
                    "video-tokenizer-gpu", "frames", "tokenizer", f"--max-minutes {TOKENIZER_MINUTES}"
                ),
                ("frames",),
                ("benchmarks",),
            )
        },
        "generators": {
            "untrained-tokenizer": Job(
                format_train_command(
                    "video-tokenizer-gpu",
                    "few-clips",
                    "untrained-tokenizer",
                    f"{FEW_STEPS} --set data.cached_frames=400",
                ),
                ("few-clips",),
                ("benchmarks",),
            )
        },
        "scores": {
            "gpt-directions": create_score_job("gpt", "directions"),
            "gpt-events": create_score_job("gpt", "events"),
            "gpt-conversions": create_score_job("gpt", "tokenizers conversions"),
            "maskgit-stories": create_score_job("maskgit", "stories"),
            "maskgit-long-stories": create_score_job("maskgit", "long_stories"),
        },
    }
    for name, recipe, data in (("gpt", "generator-gpu", "clips"), ("maskgit", "story-gpu", "stories")):
        # While the tokenizer trains, a warm-up run fills the caches of the compiler and of `datasets`.
        warm_up = f"--tokenizer runs/untrained-tokenizer {FEW_STEPS} --compile_blocks {not args.rehearse}"
        warm_up += " --max_steps 120 --eval_steps 120 --logging_steps 20"
        stages["generators"] |= {
            f"{name}-warm-up": Job(
                format_train_command(recipe, data, f"{name}-warm-up", warm_up), (data, "untrained-tokenizer")
            ),
            # The two share the GPU, so that one's kernels fill the other's gaps.
            name: Job(
                format_train_command(recipe, data, name, "--tokenizer runs/tokenizer"),
                ("tokenizer", f"{name}-warm-up"),
                has_deadline=True,
            ),
        }
    return stages


class Runner:
    """Starts each job as soon as those that it depends on have ended."""

    def __init__(self, jobs, args):
        self.jobs, self.args, self.start_time, self.futures = jobs, args, time.monotonic(), {}

    def run_all(self):
        """Return whether every job succeeded."""
        with ThreadPoolExecutor(1 if self.args.rehearse else len(self.jobs)) as pool:
            for name in self.jobs:  # each is listed after those that it depends on
                self.futures[name] = pool.submit(self.run_job, name)
        return all(future.result() for future in self.futures.values())

    def get_elapsed_minutes(self):
        return (time.monotonic() - self.start_time) / 60

    def run_job(self, name):
        job, log_path = self.jobs[name], self.args.output / "logs" / f"{name}.log"
        results = {other: self.futures[other].result() for other in job.requires + job.after if other in self.jobs}
        if failed := [other for other in job.requires if not results.get(other, True)]:
            print(f"{name}: skipped, because {failed[0]} failed", flush=True)
            return False
        command, start_minutes = [sys.executable, *shlex.split(job.arguments)], self.get_elapsed_minutes()
        if job.has_deadline:
            minutes = self.args.minutes - start_minutes - STARTUP_MINUTES - SCORING_MINUTES
            command += ["--max-minutes", f"{max(minutes, 1):.1f}"]
        environment = os.environ | {"OMP_NUM_THREADS": "1"} | job.environment
        with log_path.open("w") as log:
            print(shlex.join(command), file=log, flush=True)
            exit_code = subprocess.call(command, cwd=self.args.output, env=environment, stdout=log, stderr=log)
        outcome = f"failed, see {log_path}" if exit_code else "done"
        print(f"{name}: {outcome} (minutes {start_minutes:.1f} to {self.get_elapsed_minutes():.1f})", flush=True)
        return not exit_code


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("output", type=Path)
    parser.add_argument("--original", type=lambda path: Path(path).resolve(), help="without it, no benchmarks run")
    parser.add_argument("--minutes", type=float, default=25, help="the generators train for what remains of these")
    parser.add_argument("--only", nargs="+", choices=STAGES, default=STAGES)
    parser.add_argument("--rehearse", action="store_true")
    args = parser.parse_args()
    (args.output / "logs").mkdir(parents=True, exist_ok=True)
    stages = create_jobs(args)
    selected = [stage for stage in stages if stage in ("data", *args.only) and (stage != "benchmarks" or args.original)]
    sys.exit(not Runner({name: job for stage in selected for name, job in stages[stage].items()}, args).run_all())


if __name__ == "__main__":
    main()
