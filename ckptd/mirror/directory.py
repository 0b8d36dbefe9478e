"""A mirror in a directory, such as one on a network file system."""

import hashlib
import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from ckptd.errors import MirrorError
from ckptd.filesystem import durable
from ckptd.filesystem.paths import join, parent
from ckptd.mirror.mounts import is_unmounted, mirror_around
from ckptd.mirror.remote import Entry
from ckptd.text import cause


class Directory:
    """A missing directory may be a disk that is not mounted, so it is an error and is never made.

    A run's own URL is the exception: one below a known mirror, or one that ends in `run_name`.
    """

    def __init__(self, path: str, run_name: str | None = None) -> None:
        self.url = path
        self._top = Path(path)
        self._is_a_run = self._top.name == run_name

    @contextmanager
    def _reaching(self, *expected: type[OSError]) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            self._existing()
            if isinstance(error, expected):
                raise
            raise MirrorError(f"the mirror {self.url} failed: {cause(error)}") from None

    def _existing(self) -> Path:
        """The directory, or the one in which it may be made."""
        found: Path | None = self._top
        if not os.path.lexists(top := self._top):
            may_make = self._is_a_run and os.access(top.parent, os.W_OK)
            found = top.parent if may_make else mirror_around(top)
        if not found or not os.path.isdir(found):
            raise MirrorError(f"the mirror {self.url} is not a directory; mount it, or make it")
        if is_unmounted(found):
            raise MirrorError(
                f"the mirror {self.url} is away, as nothing is mounted on {found}; mount it, or"
                " make a directory in it for the mirror"
            )
        return found

    def list(self, prefix: str) -> dict[str, Entry]:
        """No symlink is followed, so nothing that is listed lies outside the mirror."""
        found: dict[str, Entry] = {}
        pending = [prefix]
        while pending:
            directory = pending.pop()
            with self._reaching(), suppress(FileNotFoundError):
                for entry in list(os.scandir(self._top / directory)):
                    key = join(directory, entry.name)
                    if entry.is_dir(follow_symlinks=False) and entry.name != "lost+found":
                        pending.append(key)
                    elif entry.is_file(follow_symlinks=False):
                        with suppress(FileNotFoundError):
                            stat = entry.stat()
                            version = f"{stat.st_ino}-{stat.st_ctime_ns}"
                            found[key] = Entry(stat.st_size, stat.st_mtime, version)
        self._existing()
        return found

    def read(self, key: str, start: int, end: int) -> bytes:
        with self._reaching(FileNotFoundError), open(self._top / key, "rb") as file:
            file.seek(start)
            return file.read(end - start)

    def write(self, key: str, data: bytes, mode: int, *, only_new: bool = False) -> None:
        self._put(key, [data], mode, only_new)

    def stream(self, key: str, chunks: Iterator[bytes], size: int, mode: int, parts: int) -> None:
        self._put(key, chunks, mode, only_new=False)

    def _put(self, key: str, chunks: Iterable[bytes], mode: int, only_new: bool) -> None:
        path = self._top / key
        name = f"{_temp_prefix(path)}-{os.urandom(6).hex()}{durable.TEMP_SUFFIX}"
        temporary = path.with_name(name)
        with self._reaching(*[FileExistsError] * only_new):
            durable.make_directory(path.parent, within=self._existing())
            descriptor = os.open(temporary, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode)
            try:
                with open(descriptor, "wb") as file:
                    file.writelines(chunks)
                    file.flush()
                    os.fsync(descriptor)
                (_name_once if only_new else os.replace)(temporary, path)
            except OSError as error:
                error.filename = str(path)
                raise
            finally:
                temporary.unlink(missing_ok=True)
            durable.sync_directory(path.parent)

    def delete(self, keys: Sequence[str]) -> None:
        with self._reaching():
            for key in keys:
                (self._top / key).unlink(missing_ok=True)
            for directory in sorted({Path(key).parent for key in keys}, reverse=True):
                durable.sync_directory(self._remove_while_empty(directory))

    def _remove_while_empty(self, directory: Path) -> Path:
        """Returns the first directory that stays."""
        for each in (directory, *directory.parents)[:-1]:
            try:
                (self._top / each).rmdir()
            except FileNotFoundError:
                continue
            except OSError:
                return self._top / each
        return self._top

    def drop_parts(self, keys: Sequence[str]) -> None:
        wanted = {join(parent(key), _temp_prefix(Path(key))) for key in keys}
        with self._reaching():
            parts = [
                join(directory, path.name)
                for directory in set(map(parent, keys))
                for path in (self._top / directory).glob(f".*{durable.TEMP_SUFFIX}")
                if join(directory, path.name.partition("-")[0]) in wanted
            ]
        self.delete(parts)


def _temp_prefix(path: Path) -> str:
    """By this `drop_parts` finds what a killed write of that file left."""
    return f".{hashlib.blake2b(os.fsencode(path.name), digest_size=6).hexdigest()}"


def _name_once(temporary: Path, path: Path) -> None:
    """Of two machines' links only one succeeds. SMB and FUSE mounts often have no links."""
    try:
        os.link(temporary, path)
    except FileExistsError:
        raise
    except OSError:
        durable.move(temporary, path)
