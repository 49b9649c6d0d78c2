"""A script for each rank: runs the CLI commands in a JSON file, and records the items that this rank processed."""

import json
import os
import sys
from pathlib import Path
from unittest import mock

from mugen_story.evaluation import sampling
from mugen_story.evaluation.protocols.cases import Cases
from mugen_story.hub_datasets.shards import writer
from mugen_story.training.data.retriever_collator import RetrieverCollator
from support import run_cli


def record_calls(owner, name, describe):
    original = getattr(owner, name)

    def call_and_record(*args, **kwargs):
        work_items.extend(describe(*args))
        return original(*args, **kwargs)

    mock.patch.object(owner, name, call_and_record).start()


if __name__ == "__main__":
    commands_path, work_by_command = Path(sys.argv[1]), {}
    record_calls(writer, "_describe_shard", lambda path, *_: [path.name])
    record_calls(sampling, "_write_video", lambda path, *_: [path.name])
    record_calls(Cases, "__getitem__", lambda _, index: [index])
    record_calls(RetrieverCollator, "stack_rows", lambda _, rows: [row["id"] for row in rows])
    for name, arguments in json.loads(commands_path.read_text()).items():
        work_items = work_by_command[name] = []
        assert (error := run_cli(*arguments)) is None, error
    commands_path.with_name(f"rank-{os.environ['RANK']}.json").write_text(json.dumps(work_by_command))
