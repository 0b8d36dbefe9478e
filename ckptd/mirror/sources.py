"""A local save's files, held open so that the trainer's rotation cannot take them mid-upload."""

import os
import posixpath
import resource
import shutil
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path

from ckptd.discovery.scan import CTIME, SIZE, Stamp, is_excluded, stamp_of
from ckptd.errors import Changed, Unreadable
from ckptd.filesystem import durable
from ckptd.filesystem.paths import common_parent, parent
from ckptd.mirror.manifest import is_confined
from ckptd.mirror.remote import PART
from ckptd.records import Save


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except (FileNotFoundError, NotADirectoryError):
        raise Changed(f"{path} went away before it was uploaded") from None
    except OSError as error:
        raise Unreadable(f"{path} cannot be uploaded: {error.strerror}") from None


class Source:
    """One file, which must stay as it was when it was checked."""

    def __init__(self, path: Path, stamp: Stamp) -> None:
        self.path, self.stamp = path, stamp
        self.size = stamp[SIZE]
        with _reading(self.path):
            self.mode = path.lstat().st_mode & 0o777
        self._descriptor: int | None = None
        self._is_snapshot = False

    @contextmanager
    def opened(self) -> Iterator[int]:
        if self._descriptor is not None:
            yield self._descriptor
            return
        with _reading(self.path):
            descriptor = os.open(self.path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
        try:
            found = os.fstat(descriptor)
            if stamp_of(found)[SIZE:] != self.stamp[SIZE:]:
                raise Changed(f"{self.path} changed before it was uploaded")
            self._descriptor, self._links = descriptor, found.st_nlink
            yield descriptor
        finally:
            self._descriptor = None
            os.close(descriptor)

    def chunks(self) -> Iterator[bytes]:
        """Raises Changed in place of any chunk that may not be of the file that was checked."""
        with self.opened() as descriptor:
            for offset in range(0, self.size, PART):
                with _reading(self.path):
                    chunk = os.pread(descriptor, min(PART, self.size - offset), offset)
                    if len(chunk) < min(PART, self.size - offset) or self._has_changed(descriptor):
                        raise Changed(f"{self.path} changed while it was uploaded")
                yield chunk

    def _has_changed(self, descriptor: int) -> bool:
        if self._is_snapshot:
            return False
        found = os.fstat(descriptor)
        if stamp_of(found)[SIZE:CTIME] != self.stamp[SIZE:CTIME]:
            return True
        # Being renamed, linked or deleted changes the ctime too, and leaves the content alone.
        return (
            found.st_ctime_ns != self.stamp[CTIME]
            and found.st_nlink == self._links
            and os.path.exists(self.path)
            and os.path.samestat(found, self.path.stat())
        )

    def snapshot(self, directory: Path) -> None:
        """From now on read a private copy, which has no name and goes when the file is closed."""
        assert self._descriptor is not None
        with _reading(self.path), tempfile.TemporaryFile(dir=directory) as copy:
            copy.writelines(self.chunks())
            copy.flush()
            os.dup2(copy.fileno(), self._descriptor, inheritable=False)
        self._is_snapshot = True


class Sources:
    """Paths start at `root`. A checkpoint directory also has files that ckptd never reads."""

    def __init__(self, root: Path, save: Save, exclude: Sequence[str] = ()) -> None:
        self._root, self._exclude, self.home = root, exclude, common_parent(save.anchors)
        self.files = {path: Source(root / path, stamp) for path, stamp in save.files.items()}
        self.links: dict[str, str] = {}
        for anchor in (anchor for anchor in save.anchors if anchor not in save.files):
            with _reading(root / anchor):
                self._add_others(anchor)

    def _add_others(self, directory: str) -> None:
        for entry in list(os.scandir(self._root / directory)):
            path = f"{directory}/{entry.name}"
            is_ours = not is_confined(path) or path.endswith(durable.TEMP_SUFFIX)
            if path in self.files or is_ours or is_excluded(str(self._root), path, self._exclude):
                continue
            if entry.is_symlink():
                target = os.path.relpath(os.path.realpath(entry.path), self._root / parent(path))
                self.links[path] = posixpath.normpath(f"{directory}/{target}")
            elif entry.is_dir():
                self._add_others(path)
            elif entry.is_file():
                self.files[path] = Source(self._root / path, stamp_of(entry.stat()))

    @contextmanager
    def kept_open(self, snapshots: Path | None = None) -> Iterator[None]:
        """With `snapshots`, the files are first copied into that directory, if it has room."""
        most = resource.getrlimit(resource.RLIMIT_NOFILE)[0] // 2
        with ExitStack() as stack:
            sources = list(self.files.values())[:most]
            for source in sources:
                stack.enter_context(source.opened())
            size = sum(source.size for source in self.files.values())
            if snapshots and shutil.disk_usage(snapshots).free > 3 * size:
                for source in sources:
                    source.snapshot(snapshots)
            yield
