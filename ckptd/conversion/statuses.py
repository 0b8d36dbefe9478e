"""The status that each kind of bad file is reported under, and the sentence that says so."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Literal

from ckptd.errors import BadCheckpoint, Changed, Corrupt, Truncated, Unreadable, Unsupported
from ckptd.findings import Request

Failure = Literal["truncated", "corrupt", "unsupported", "changed", "unreadable"]

_STATUS_OF: dict[type[BadCheckpoint], Failure] = {
    Truncated: "truncated",
    Corrupt: "corrupt",
    Changed: "changed",
    Unreadable: "unreadable",
}
_WORDS = {"changed": "still being written", "nonfinite": "non-finite"}


def status_of(error: BadCheckpoint) -> Failure:
    found = (status for kind, status in _STATUS_OF.items() if isinstance(error, kind))
    return next(found, "unsupported")


def word(status: str) -> str:
    return _WORDS.get(status, status)


def sentence(name: str, status: str, problem: str | None) -> str:
    return f"{name} is {word(status)}" + f": {problem}" * bool(problem)


def label(request: Request) -> str:
    """What to call a save: its directory, or else the first of files that are named by position."""
    paths = list(request.files.values())
    by_position = all(re.search(r"\d", name) for name in request.files)
    return paths[0] if len(paths) == 1 or by_position else os.path.commonpath(paths)


@contextmanager
def naming(request: Request) -> Iterator[None]:
    """Turn a bad file's problem into a whole sentence, for a caller that is not the catalog."""
    try:
        yield
    except BadCheckpoint as error:
        kind = next((k for k in _STATUS_OF if isinstance(error, k)), Unsupported)
        raise kind(sentence(label(request), status_of(error), str(error))) from None
