"""Subprocess wrappers for the two Java programs in pycocoevalcap: the PTB tokenizer and METEOR.

pycocoevalcap's wrappers inherit the user's locale, hang when the program fails, and write into the package directory.
"""

import atexit
import shutil
import subprocess
from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from threading import Lock

from mugen_story.errors import MugenStoryError

_INSTALL_INSTRUCTIONS = (
    "Install a Java runtime, for instance with `apt install default-jre-headless` or `brew install openjdk`."
)
# The locale is fixed, because METEOR writes numbers with a decimal point but parses them with the default locale.
_JAVA_COMMAND = (
    "java",
    "-Duser.language=en",
    "-Duser.country=US",
    "-Dfile.encoding=UTF-8",
    "-XX:+UseSerialGC",
    "-Xmx2G",
)
_SEPARATOR = " ||| "
_meteor_lock = Lock()


class JavaUnavailableError(MugenStoryError):
    """Java is not installed, or failed to run."""


def tokenize_ptb(lines: Sequence[str]) -> list[str]:
    """Lowercase and tokenize texts with the Stanford PTB tokenizer, and remove punctuation.

    Args:
        lines: Texts without line breaks.

    Returns:
        The tokens of each text, joined by spaces.
    """
    from pycocoevalcap.tokenizer import ptbtokenizer

    if not shutil.which("java"):
        raise JavaUnavailableError(f'The PTB tokenizer needs Java. {_INSTALL_INSTRUCTIONS} Or use tokenize="none".')
    jar = Path(ptbtokenizer.__file__).with_name(ptbtokenizer.STANFORD_CORENLP_3_4_1_JAR)
    result = subprocess.run(
        [*_JAVA_COMMAND, "-cp", str(jar), "edu.stanford.nlp.process.PTBTokenizer", "-preserveLines", "-lowerCase"],
        input="".join(f"{line}\n" for line in lines),
        capture_output=True,
        encoding="utf-8",
        errors="replace",
    )
    tokenized = result.stdout.split("\n")[:-1]
    if result.returncode or len(tokenized) != len(lines):
        cause = " ".join(result.stderr.split())[-200:]
        raise MugenStoryError(f'The PTB tokenizer failed ({cause}). Check `java -version`, or use tokenize="none".')
    return [
        " ".join(word for word in line.rstrip().split(" ") if word not in ptbtokenizer.PUNCTUATIONS)
        for line in tokenized
    ]


def compute_meteor_statistics(predictions: Sequence[str], references: Sequence[Sequence[str]]) -> list[str]:
    """Compute METEOR's sufficient statistics (match counts) for each caption.

    Args:
        predictions: Captions without line breaks.
        references: The reference captions of each prediction.

    Returns:
        One line of statistics per caption, for `compute_meteor_scores`.

    Raises:
        JavaUnavailableError: If Java is missing or fails.
    """
    if not shutil.which("java"):
        raise JavaUnavailableError(f"METEOR is omitted, because it requires Java. {_INSTALL_INSTRUCTIONS}")
    return [
        _query_meteor(["SCORE", *(text.replace("|||", "") for text in (*texts, prediction))], 1)[0]
        for prediction, texts in zip(predictions, references)
    ]


def compute_meteor_scores(statistics: Sequence[str]) -> list[float]:
    """Compute METEOR scores from sufficient statistics.

    Args:
        statistics: Lines from `compute_meteor_statistics`.

    Returns:
        The score of each caption, followed by the corpus-level score.
    """
    return list(map(float, _query_meteor(["EVAL", *statistics], len(statistics) + 1)))


def preload_meteor() -> None:
    """Start METEOR if it is available, so that it loads its paraphrase table while this process does other work."""
    if shutil.which("java") and find_spec("pycocoevalcap"):
        _get_meteor_process()


@cache
def _get_meteor_process() -> subprocess.Popen[str]:
    """Start METEOR once. It runs until Python exits, because loading its paraphrase table takes seconds."""
    from pycocoevalcap.meteor import meteor

    jar = Path(meteor.__file__).with_name(meteor.METEOR_JAR)
    command = [*_JAVA_COMMAND, "-jar", str(jar), "-", "-", "-stdio", "-l", "en", "-norm"]
    return subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, encoding="utf-8", errors="replace")


@atexit.register
def stop_meteor() -> None:
    """Kill the METEOR process to free its memory. The next query restarts it."""
    if _get_meteor_process.cache_info().currsize:
        with suppress(BrokenPipeError), _get_meteor_process() as process:
            process.kill()
        _get_meteor_process.cache_clear()


def _query_meteor(fields: list[str], response_line_count: int) -> list[str]:
    with _meteor_lock:
        process, lines = _get_meteor_process(), []
        assert process.stdin and process.stdout
        try:
            with suppress(BrokenPipeError):  # reported below as a missing response
                print(_SEPARATOR.join(fields), file=process.stdin, flush=True)
                lines = [process.stdout.readline().strip() for _ in range(response_line_count)]
            if not lines or not all(lines):
                raise JavaUnavailableError(
                    f"METEOR is omitted, because Java failed. It requires 2 GB of memory. {_INSTALL_INSTRUCTIONS}"
                )
        except BaseException:  # including KeyboardInterrupt: the next query would receive the unread lines
            stop_meteor()
            raise
        return lines
