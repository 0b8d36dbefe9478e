"""A store that several people use. It is for whoever may write to its root."""

import logging
import os
import stat
import struct
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from ckptd.errors import StoreError
from ckptd.filesystem.durable import with_search
from ckptd.journal import say
from ckptd.store import locks, privacy
from ckptd.store.location import LOCK_FILE

_ACL_OWNING_GROUP = 0x04


def team_of(root: Path) -> int | None:
    """The group that may write to a directory, if this process can give files to it."""
    found = root.stat()
    access = found.st_mode >> 3
    is_member = os.geteuid() == 0 or found.st_gid in (os.getegid(), *os.getgroups())
    if not is_member or access & 0o7 != 0o7:
        return None
    with suppress(OSError):  # With an ACL, those bits are only a ceiling for the group's own entry.
        entries = struct.iter_unpack("<HHI", os.getxattr(root, "system.posix_acl_access")[4:])
        if any(tag == _ACL_OWNING_GROUP and bits != 0o7 for tag, bits, _ in entries):
            return None
    return found.st_gid


def sole_owner(root: Path, runs: Iterable[str] = ()) -> int | None:
    """Whose tree this is, unless others have directories in it or anyone may make one."""
    found = root.stat()
    with os.scandir(root) as entries:
        names = [entry.name for entry in entries if entry.is_dir(follow_symlinks=False)]
    for name in {*names, *runs}:
        with suppress(OSError):
            if os.lstat(root / name).st_uid != found.st_uid:
                return None
    return None if found.st_mode & stat.S_IWOTH else found.st_uid


def make_store(store: Path, root: Path, runs: Iterable[str]) -> None:
    """One that root makes in a user's tree belongs to that user."""
    owner = None if os.geteuid() else sole_owner(root, runs)
    team = team_of(root)
    group = root.stat().st_gid if owner or team is not None else os.getegid()
    mode = privacy.audience(root, (), group)
    try:
        store.mkdir(with_search(mode))
    except FileExistsError:
        return
    with suppress(OSError):  # Some file systems have no owners or modes.
        if team is not None:
            os.chown(store, -1, team, follow_symlinks=False)
            store.chmod(with_search(mode) | stat.S_ISGID)
        if owner:
            os.chown(store, owner, group, follow_symlinks=False)
    try:
        with locks.exclusively(store / LOCK_FILE, mode):
            pass
    except OSError:
        with suppress(OSError):  # A store that cannot be locked would only be litter.
            (store / LOCK_FILE).unlink(missing_ok=True)
            store.rmdir()
        raise


def share(store: Path, root: Path) -> None:
    """If a group may write to the root, let it write all of the store that it can already read."""
    if (team := team_of(root)) is None or (found := store.stat()).st_uid != os.geteuid():
        return
    is_theirs = found.st_gid == team
    may_read = found.st_mode & (stat.S_IRGRP if is_theirs else stat.S_IROTH)
    if not may_read or (is_theirs and found.st_mode & stat.S_IWGRP):
        return
    for path, mode in privacy.contents(store):
        if mode & stat.S_IRGRP:
            with suppress(OSError):
                os.chown(path, -1, team, follow_symlinks=False)
                inherited = stat.S_ISGID if stat.S_ISDIR(mode) else 0
                os.chmod(path, stat.S_IMODE(mode) | stat.S_IWGRP | inherited)


def admit(store: Path, root: Path, files: list[str], *, may_shut_out: bool) -> None:
    """Close the store to anyone who could not read these files of the trainer's.

    Raises StoreError if it is another's, or if that would shut out people who work in the tree.
    """
    found = store.stat()
    mode = privacy.audience(root, files, found.st_gid)
    if not (lost := found.st_mode & privacy.PUBLIC & ~mode):
        return
    is_mine = os.geteuid() in (0, found.st_uid)
    shuts_out = lost & stat.S_IRGRP and found.st_mode & stat.S_IWGRP and sole_owner(root) is None
    if shuts_out or not is_mine:
        private = (path for path in files if privacy.audience(root, [path], found.st_gid) == mode)
        what = f"{root / next(private, '.')} is less readable than the shared store {store}"
        if not (is_mine and may_shut_out):
            raise StoreError(f"{what}; let the group read it, with `chmod -R g+rX`")
        say(f"{what}, which is now closed to the group", logging.WARNING)
    privacy.narrow(store, mode)


def hand_over(store: Path, copy: Path, mode: int, sources: Iterable[Path]) -> None:
    """Let the store's other users read a new copy if they can read its sources."""
    found = store.stat()
    if found.st_uid != os.geteuid() or found.st_mode & stat.S_IWGRP:
        with suppress(OSError), open(os.open(copy, os.O_RDONLY | os.O_NOFOLLOW), "rb") as file:
            is_theirs = os.geteuid() == 0 and {p.lstat().st_uid for p in sources} == {found.st_uid}
            os.fchown(file.fileno(), found.st_uid if is_theirs else -1, found.st_gid)
            os.fchmod(file.fileno(), mode)
