"""Input mutators and the fuzzing loop. MUGEN_STORY_FUZZ_INPUTS sets the number of inputs."""

import copy
import csv
import io
import json
import os
import random
import re
import traceback
import zipfile
from collections import Counter

import yaml

import mugen_story as ms

INPUT_COUNT = int(os.environ.get("MUGEN_STORY_FUZZ_INPUTS", 40))
EDGE_NUMBERS = [0, 1, -1, 2, 12, 13, 63, 64, 255, 256, 0.5, -0.5, 62.9, 1e-50, 1e9, 1e300, float("nan"), float("inf")]
EDGE_NUMBERS += [sign * 2**bits + step for sign in (1, -1) for bits in (31, 63) for step in (-1, 0)] + [10**30]
EDGE_STRINGS = [
    "",
    " ",
    ".",
    "0",
    "nan",
    "1e999",
    "..",
    "../x",
    "/x",
    "~nobody-here/x",
    "a\0b",
    "é²",
    "\ud800",
    "x" * 300,
]
EDGE_VALUES = [*EDGE_NUMBERS, *EDGE_STRINGS, None, True, False, [], {}, [[]], [None], [1, 2], ["a"], {"a": 1}]
SYNTAX_TOKENS = [
    *(bytes([byte]) for byte in b"[]{}\"',;:\t\r\n\\\0\xff-.#&*!|>%?"),
    *b'\\ud800 "\\U99999999" 1e999999999999999999999 \xef\xbb\xbf null 2001-13-45 2001-01-01 0x_ .nan'.split(),
    *(b"!!int ", b"!!bool ", b"!!set ", b"!!binary ", b"!!timestamp ", b"&a ", b"*a", b"&a [*a]", b"<<: ", b"---\n"),
    *(b"9" * 5000, b"[" * 990 + b"]" * 990, b"\xff" * 8),
]


def corrupt_bytes(content, rng):
    """Flip, truncate, delete, duplicate or insert bytes, or replace a word."""
    for _ in range(rng.choice([1, 1, 1, 2, 8])):
        start = rng.randrange(len(content) + 1)
        end, token = start + rng.choice([1, 1, 2, 4, 40]), rng.choice(SYNTAX_TOKENS)
        word = re.compile(rb"[\w.]+").search(content, start)
        content = rng.choice(
            [
                content[:start] + rng.randbytes(end - start) + content[end:],
                content[:start] + bytes(byte ^ 1 << rng.randrange(8) for byte in content[start:end]) + content[end:],
                content[:start] + content[end:],
                content[:end] + content[start:],
                content[:start] + token + content[start:],
                content[: word.start()] + token + content[word.end() :] if word else token,
                content[:start] if rng.random() < 0.5 else content[:start] + token + content[start + len(token) :],
            ]
        )
    return content


def mutate_tree(tree, rng):
    """Return a copy of nested lists and dicts, with a few values replaced, removed, duplicated or swapped."""
    root = [copy.deepcopy(tree)]
    for _ in range(rng.choice([1, 1, 2, 3])):
        parent, key = root, 0
        while isinstance(parent[key], list | dict) and parent[key] and rng.random() < 0.93:
            parent = parent[key]
            keys = list(parent) if isinstance(parent, dict) else range(len(parent))
            key = rng.choices(keys, [4 if isinstance(parent[candidate], list | dict) else 1 for candidate in keys])[0]
        value, choice = parent[key], rng.random()
        if choice < 0.4 or parent is root:
            parent[key] = copy.deepcopy(rng.choice(EDGE_VALUES))
        elif choice < 0.75:
            parent[key] = rng.choice(EDGE_STRINGS if isinstance(value, str) else EDGE_NUMBERS)
        elif choice < 0.85:
            del parent[key]
        elif isinstance(parent, list):
            parent.insert(rng.randrange(len(parent)), copy.deepcopy(value))
        else:
            parent[key] = copy.deepcopy(rng.choice(list(parent.values())))
    return root[0]


def to_json(tree):
    return json.dumps(tree).encode()


def to_jsonl(tree):
    return b"\n".join(map(to_json, tree if isinstance(tree, list) else [tree]))


def to_yaml(tree):
    return yaml.safe_dump(tree).encode()


def to_csv(tree):
    csv.writer(text := io.StringIO()).writerows(
        row if isinstance(row, list) else [row] for row in (tree if isinstance(tree, list) else [tree])
    )
    return text.getvalue().encode(errors="surrogatepass")


def to_zip(files):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        for name, content in files.items():
            archive.writestr(zipfile.ZipInfo(name), content, zipfile.ZIP_DEFLATED)
    return buffer.getvalue()


def corrupt_document(tree, serialize, rng):
    """Corrupt either the serialized bytes or the structure of `tree`."""
    return corrupt_bytes(serialize(tree), rng) if rng.random() < 0.4 else serialize(mutate_tree(tree, rng))


def corrupt_zip(content, rng):
    """Mostly corrupt the central directory at the end of the archive, which no checksum covers."""
    start = rng.randrange(content.index(b"PK\1\2"), len(content))
    changed = content[:start] + bytes([rng.choice([0, 1, 8, 12, 14, 99, 255])]) + content[start + 1 :]
    return changed if rng.random() < 0.6 else corrupt_bytes(content, rng)


def write_file(path, content):
    path.write_bytes(content)
    return path


def run_fuzz_test(parse_input, use_result=lambda result, rng: None):
    """`parse_input` creates and parses an input, and may raise `MugenStoryError`. `use_result` must not raise."""
    accepted_count, failure_counts, first_failures = 0, Counter(), {}
    for seed in range(INPUT_COUNT):
        rng = random.Random(seed)
        try:
            try:
                result = parse_input(rng)
            except ms.MugenStoryError:
                continue
            use_result(result, rng)
            accepted_count += 1
        except Exception as error:
            frames = traceback.extract_tb(error.__traceback__)
            location = [frame for frame in frames if "site-packages" not in frame.filename][-1]
            failure_counts[key := (type(error).__name__, location.name, location.lineno)] += 1
            first_failures.setdefault(key, f"seed {seed}: {error!r:.120}")
    print(f"{INPUT_COUNT:,} inputs, {accepted_count:,} accepted")
    assert not failure_counts, "\n".join(
        f"{count} of {key}, {first_failures[key]}" for key, count in failure_counts.items()
    )
    assert 0 < accepted_count < INPUT_COUNT
