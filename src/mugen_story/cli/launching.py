"""The decorator for commands that distribute their work over a launcher's processes."""

import io
import time
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout

from mugen_story import ranks
from mugen_story.errors import MugenStoryError

_ERROR_DELAY_SECONDS = 10


@contextmanager
def run_on_all_ranks() -> Iterator[None]:
    """Enter `ranks.all_ranks()`, and discard the standard output of every process but the main one.

    The other ranks delay their errors. If the main process fails too, the launcher terminates them during the delay,
    so an error that all ranks share is printed once.
    """
    with ranks.all_ranks():
        if ranks.is_main_process():
            yield
            return
        try:
            with redirect_stdout(io.StringIO()):
                yield
        except MugenStoryError:
            time.sleep(_ERROR_DELAY_SECONDS)
            raise
