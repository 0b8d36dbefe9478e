"""What ckptd asks of the place that a mirror's URL names."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple, Protocol

from ckptd.errors import MirrorError

# Where the mirror's own files lie, in each directory that has saves and at its top.
FOLDER = ".ckptd-mirror"
# The bytes that one request carries.
PART = 8 << 20


class Entry(NamedTuple):
    """An object in a listing. `version` differs whenever it has been written again."""

    size: int
    modified: float
    version: str


class Remote(Protocol):
    """Keys are paths below the URL. An object appears whole or not at all.

    A missing object raises FileNotFoundError, and any other failure of the remote MirrorError.
    """

    url: str

    def list(self, prefix: str) -> dict[str, Entry]:
        """Every object below a directory."""

    def read(self, key: str, start: int, end: int) -> bytes | memoryview:
        """A range of an object, which must not be empty."""

    def write(self, key: str, data: bytes, mode: int, *, only_new: bool = False) -> None:
        """With `only_new`, an object that exists stays and raises FileExistsError."""

    def stream(self, key: str, chunks: Iterator[bytes], size: int, mode: int, parts: int) -> None:
        """Write a large object, `parts` requests at a time. If `chunks` raises, none appears."""

    def delete(self, keys: Sequence[str]) -> None:
        """Missing objects are no error."""

    def drop_parts(self, keys: Sequence[str]) -> None:
        """Free what streams to these keys left when they were cut short."""


def open_remote(url: str, run_name: str | None = None) -> Remote:
    """`url` is as `config.values.mirror_url` gives it. `run_name` is the local directory's."""
    if "://" not in url:
        from ckptd.mirror.directory import Directory

        return Directory(url, run_name)
    try:
        from ckptd.mirror.bucket import Bucket
    except ModuleNotFoundError as error:
        raise MirrorError(f"{url} needs {error.name}; run pip install 'ckptd[mirror]'") from None
    return Bucket(url)
