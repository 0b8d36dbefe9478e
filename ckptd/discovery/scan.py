"""Listing a tree. Scanning is the truth; file events only say when to scan."""

import hashlib
import marshal
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from fnmatch import fnmatchcase
from typing import NamedTuple

from ckptd.discovery import words as table
from ckptd.discovery.datasets import MANY, data_files
from ckptd.discovery.ignored import ignored_as, is_skipped, is_temporary
from ckptd.discovery.large_directories import LargeDirectories
from ckptd.discovery.scopes import is_named_like_a_save, scope_of
from ckptd.filesystem.paths import join, within

Stamp = tuple[int, int, int, int]
INODE, SIZE, MTIME, CTIME = range(4)
# Modification times closer than this may come from one burst of copying, and mean nothing.
BURST = 60.0
# The files of one save are written within this many seconds of each other.
ONE_SAVE = 300
STORE_SUFFIX = ".ckptd"
EXCLUDED = "excluded files"
DATA = "a data set"
# A file of fewer bytes that cannot be read is not taken for a save.
LARGE = 64 << 10


class View(NamedTuple):
    """The settings that change what a scan sees."""

    patterns: Sequence[str] = ()
    exclude: Sequence[str] = ()


class Folder(NamedTuple):
    files: dict[str, Stamp]
    links: dict[str, str]
    others: set[str]  # Kinds of entry that are never read: `*.png`, or a hidden directory's name.
    error: str | None = None
    mode: int = 0
    changed: int = 0  # The directory's own mtime, which any new or removed entry renews.
    unread: tuple[str, ...] = ()  # Large, named like a save, and in another library's format.


Listing = dict[str, Folder]


class _Entries(NamedTuple):
    """A directory's names, sorted by what is done with them."""

    files: list[str]
    links: list[str]
    directories: list[str]
    unread: list[str]
    others: set[str]


_large: LargeDirectories[_Entries] = LargeDirectories()


def stamp_of(stat: os.stat_result) -> Stamp:
    return stat.st_ino, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns


def is_same_file(one: Stamp, other: Stamp) -> bool:
    """A new hard link changes its ctime. Another host or mount may show another inode."""
    is_alike = (one[SIZE], one[MTIME]) == (other[SIZE], other[MTIME])
    return is_alike and (one[INODE] == other[INODE] or one[CTIME] == other[CTIME])


def portable(stamps: Mapping[str, Stamp]) -> list[tuple[str, tuple[int, ...]]]:
    """Without the inodes, so that all hosts see the same. A replaced file has a new ctime."""
    return sorted((name, stamp[SIZE:]) for name, stamp in stamps.items())


def are_unchanged(root: str, files: Mapping[str, Stamp]) -> bool:
    try:
        return all(is_same_file(stamp_of(os.lstat(f"{root}/{p}")), s) for p, s in files.items())
    except (FileNotFoundError, NotADirectoryError):
        return False


def is_as_listed(root: str, listing: Listing, paths: Iterable[str]) -> bool:
    """Whether no directory has gained or lost an entry, and these files are unchanged."""
    stamps = stamps_in(listing)
    try:
        # Where times are whole seconds, the same mtime proves nothing.
        return all(
            folder.changed % 10**9 and os.lstat(f"{root}/{path}").st_mtime_ns == folder.changed
            for path, folder in listing.items()
        ) and are_unchanged(root, {path: stamps[path] for path in paths if path in stamps})
    except OSError:
        return False


def newest_time(files: Mapping[str, Stamp], field: int) -> float:
    """The last MTIME or CTIME among these files, in seconds."""
    return max((stamp[field] for stamp in files.values()), default=0) / 1e9


def is_excluded(root: str, path: str, globs: Sequence[str]) -> bool:
    """Whether a glob matches the path. A store is never excluded, as it may hold pins."""
    for glob in globs if not path.endswith(STORE_SUFFIX) else ():
        glob = glob.rstrip("/").removeprefix("./")
        if glob.startswith("/"):
            if fnmatchcase(f"{root}/{path}", glob):
                return True
        elif fnmatchcase(path, glob) or fnmatchcase(path, f"*/{glob}"):
            return True
    return False


def _list(root: str, directory: str, view: View) -> tuple[Folder, list[str]]:
    # Names resolve from the open directory, which spares the kernel a path walk for each file.
    descriptor = os.open(f"{root}/{directory}", os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
    try:
        own = os.fstat(descriptor)
        key = root, directory, *map(tuple, view)
        found = _large.get(key, own, lambda: _entries(root, directory, descriptor, view))
        files, links = _stamps(descriptor, found.files), {}
        for name in found.links:
            with suppress(FileNotFoundError):
                links[name] = os.readlink(name, dir_fd=descriptor)
        unread = tuple(n for n, s in _stamps(descriptor, found.unread).items() if s[SIZE] >= LARGE)
    finally:
        os.close(descriptor)
    folder = Folder(files, links, set(found.others), None, own.st_mode, own.st_mtime_ns, unread)
    return folder, [join(directory, name) for name in found.directories]


def _stamps(descriptor: int, names: Iterable[str]) -> dict[str, Stamp]:
    stamps = {}
    for name in names:
        try:
            stamps[name] = stamp_of(os.lstat(name, dir_fd=descriptor))
        except FileNotFoundError:
            continue
    return stamps


def _entries(root: str, directory: str, descriptor: int, view: View) -> tuple[_Entries, int]:
    """A directory's entries, and how many files were passed over."""
    found, files, foreign, count = _Entries([], [], [], [], set()), [], [], 0
    for entry in os.scandir(descriptor):
        name, count = entry.name, count + 1
        if view.exclude and is_excluded(root, join(directory, name), view.exclude):
            found.others.add(EXCLUDED)
        elif entry.is_file(follow_symlinks=False):
            if (kind := ignored_as(name)) is None:
                files.append(name)
            elif kind:
                found.others.add(kind)
                if kind[2:] in table.UNREAD_SUFFIXES:
                    foreign.append(name)
        elif entry.is_symlink():
            found.links.append(name)
        elif entry.is_dir(follow_symlinks=False):
            (found.others.add if is_skipped(name) else found.directories.append)(name)
    found.unread.extend(
        name
        for name in sorted(foreign)
        if is_named_like_a_save(join(directory, name), is_one_of_many=len(foreign) >= MANY)
        and not is_temporary(name)
    )
    data = data_files(directory, descriptor, files, view.patterns)
    found.files.extend(name for name in files if name not in data)
    found.others.update([DATA] if data else [])
    return found, count - sum(map(len, found))


def scan(root: str, scope: str, view: View, *, whole: bool = False) -> tuple[Listing, list[str]]:
    """A scope's directories, and the scopes that begin below it. `whole` lists those as well."""
    listing: Listing = {}
    beyond: list[str] = []
    pending = [scope]
    while pending:
        directory = pending.pop()
        try:
            listing[directory], below = _list(root, directory, view)
        except (FileNotFoundError, NotADirectoryError):
            continue
        except OSError as error:
            listing[directory] = Folder({}, {}, set(), error.strerror)
            continue
        for child in below:
            (pending if whole or scope_of(child, view.patterns) == scope else beyond).append(child)
    return listing, beyond


def is_visible(root: str, directory: str, view: View) -> bool:
    """Whether a walk from the root reaches this directory, were it there."""
    path = "."
    for name in directory.split("/") if directory != "." else ():
        path = join(path, name)
        is_hidden = is_skipped(name) or is_excluded(root, path, view.exclude)
        if is_hidden or os.path.islink(f"{root}/{path}"):
            return False
    return True


def digest(listing: Listing) -> str:
    """Changes whenever anything that discovery looks at does; empty if there is no such thing."""
    if not any(f.files or f.links or f.error or f.unread for f in listing.values()):
        return ""
    content = [
        (path, portable(files), sorted(links.items()), sorted(others), unread, error, mode)
        for path, (files, links, others, error, mode, _, unread) in sorted(listing.items())
        if files or links or others or error
    ]
    # Version 2 has no back-references, so equal values give equal bytes.
    return hashlib.blake2b(marshal.dumps(content, 2), digest_size=12).hexdigest()


def stores_in(listing: Listing) -> Iterator[str]:
    for path, folder in listing.items():
        yield from (join(path, name) for name in folder.others if name.endswith(STORE_SUFFIX))


def without(listing: Listing, anchors: Sequence[str]) -> Listing:
    """The listing as it is once these files and directories have left."""
    left = set(anchors)
    directories = [anchor for anchor in anchors if anchor in listing]
    return {
        path: folder._replace(
            files={name: s for name, s in folder.files.items() if join(path, name) not in left}
        )
        for path, folder in listing.items()
        if not any(within(path, directory) for directory in directories)
    }


def stamps_in(listing: Listing) -> dict[str, Stamp]:
    return {
        join(path, name): stamp
        for path, folder in listing.items()
        for name, stamp in folder.files.items()
    }


def setup_file(listing: Listing, run: str) -> str | None:
    """The file in which a trainer described the run, beside its checkpoints or in the scope."""
    for directory in (run, min(listing, key=len, default=run)):
        for name in table.SETUP_FILES:
            if directory in listing and name in listing[directory].files:
                return join(directory, name)
    return None
