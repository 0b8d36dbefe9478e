"""Where a tree's store is, and what `watch` recorded there. Light, for the sake of `latest`."""

import json
import os
import stat
import zlib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from ckptd.discovery.log_files import log_files
from ckptd.discovery.scan import (
    STORE_SUFFIX,
    Listing,
    Stamp,
    View,
    digest,
    is_visible,
    portable,
    scan,
    stores_in,
)
from ckptd.discovery.scopes import scope_of
from ckptd.discovery.siblings import has_parts_beside
from ckptd.errors import StoreError
from ckptd.filesystem.paths import within

FORMAT = 1
SETTINGS_FILE = "settings.json"
CATALOG_FILE = "catalog.sqlite"
KEPT = "kept"
LOCK_FILE = "lock"
# Increase it whenever the same files can give other answers, so that stored answers are made again.
_RULES_VERSION = 3


def inside(root: Path) -> Path:
    return root / STORE_SUFFIX


def beside(root: Path) -> Path:
    return root.parent / f".{root.name}{STORE_SUFFIX}"


def root_of(store: Path) -> Path:
    return store.parent / store.name.removesuffix(STORE_SUFFIX).removeprefix(".")


def is_store(path: Path) -> bool:
    """Raises StoreError for one that is refused."""
    try:
        found = path.lstat()
    except OSError:
        return False
    if not stat.S_ISDIR(found.st_mode):
        kind = "a symlink" if stat.S_ISLNK(found.st_mode) else "not a directory"
        raise StoreError(f"{path} is {kind}, so it is refused as a store; move it away")
    root = root_of(path)
    if not is_trusted(path, found, root):
        raise StoreError(
            f"{path} belongs to neither you, the owner of {root} nor a group that may write there,"
            " so it is refused; have it removed"
        )
    return True


def is_trusted(store: Path, found: os.stat_result, root: Path) -> bool:
    """Whether a store was made by you, or by someone who could change the root's files anyway."""
    if found.st_uid == os.geteuid():
        return True
    home, holder = (root if root.exists() else store.parent).stat(), store.parent.stat()
    # Only a member can give a directory to a group, unless a setgid directory does it for anyone.
    is_open = holder.st_mode & stat.S_ISGID and holder.st_mode & stat.S_IWOTH
    is_members = found.st_gid == home.st_gid and not (is_open and holder.st_gid == home.st_gid)
    return found.st_uid == home.st_uid or (is_members and bool(home.st_mode & stat.S_IWGRP))


def has_records(store: Path) -> bool:
    """Not so for what a daemon leaves of an adopted store for a minute, which is its copies."""
    return any(os.path.lexists(f"{store}/{name}") for name in (CATALOG_FILE, KEPT))


def store_of(root: Path) -> Path | None:
    """The store that belongs to exactly this directory."""
    return next(filter(is_store, (beside(root), inside(root))), None)


def read_policies(store: Path) -> dict[str, Any]:
    """Each watched directory's policy, as plain data."""
    path = store / SETTINGS_FILE
    try:
        content = json.loads(path.read_bytes())
        version, policies = content["format"], dict(content["watched"])
    except (FileNotFoundError, PermissionError):
        return {}
    except (ValueError, LookupError, TypeError):
        raise StoreError(f"{path} is damaged; delete it and run `ckptd watch` again") from None
    if version != FORMAT:
        raise StoreError(f"{store} was written by a newer ckptd; upgrade to use it")
    return policies


class Location(NamedTuple):
    """`top` is the directory that was asked about, relative to `root`, which the store serves.

    `rules`, if given, take the place of the recorded keep rules.
    """

    root: Path
    top: str
    store: Path | None
    policies: dict[str, Any]
    rules: dict[str, Any] | None = None

    @property
    def directory(self) -> Path:
        return self.root / self.top

    @property
    def is_empty(self) -> bool:
        """Whether the directory is missing or has nothing in it, as after an unmount."""
        try:
            with os.scandir(self.directory) as entries:
                return next(entries, None) is None
        except OSError as error:
            return not isinstance(error, PermissionError)

    def policy_for(self, scope: str) -> dict[str, Any]:
        """That of the nearest watched directory."""
        covering = [
            top for top in self.policies if within(scope, top) or scope_of(top, ()) == scope
        ]
        nearest = max(
            covering, key=lambda top: (within(self.top, top), top != ".", len(top)), default=None
        )
        policy: dict[str, Any] = self.policies[nearest] if nearest else {}
        if self.rules is None:
            return policy
        recorded = policy.get("settings", {})
        others = {
            k: v for k, v in recorded.items() if not k.startswith("keep_") or k == "keep_copies"
        }
        return policy | {"settings": others | self.rules}

    def view_for(self, scope: str) -> View:
        settings = self.policy_for(scope).get("settings", {})
        return View(settings.get("pattern", ()), settings.get("exclude", ()))

    def scope_of(self, directory: str) -> str:
        return scope_of(directory, self.view_for(directory).patterns)

    def covers(self, scope: str, top: str | None = None) -> bool:
        return within(scope, top or self.top) or scope == self.scope_of(top or self.top)

    def logs(self, scope: str, listing: Listing) -> dict[str, Stamp]:
        return log_files(str(self.root), scope, listing, self.view_for(scope).exclude)

    def is_current(self, key: str | None, scope: str, listing: Listing, *, logs: bool) -> bool:
        """Without `logs`, for a question that no score bears on. Logs grow all the time."""
        if logs:
            return key == self.key(scope, listing)
        return (key or "").partition("+")[0] == self.key(scope, listing, {})

    def policy_key(self, scope: str) -> str:
        policy = json.dumps(self.policy_for(scope), sort_keys=True)
        return f"{zlib.crc32(policy.encode(), _RULES_VERSION):x}"

    def key(self, scope: str, listing: Listing, logs: Mapping[str, Stamp] | None = None) -> str:
        """Differs whenever a pass over the scope could end differently, time aside."""
        key = f"{digest(listing)}:{self.policy_key(scope)}"
        logs = self.logs(scope, listing) if logs is None else logs
        return f"{key}+{zlib.crc32(ascii(portable(logs)).encode()):x}" if logs else key

    def scan(self, scope: str) -> Listing:
        root, view = str(self.root), self.view_for(scope)
        is_one = is_visible(root, scope, view) and self.scope_of(scope) == scope
        return scan(root, scope, view)[0] if is_one else {}

    def inner_stores(self, listing: Listing) -> Iterator[Path]:
        """The other stores in a listing. A directory hidden from this tree keeps its own."""
        for path in (self.root / name for name in stores_in(listing)):
            if path != self.store and (owner := root_of(path)).is_relative_to(self.root):
                directory = str(owner.relative_to(self.root))
                if is_visible(str(self.root), directory, self.view_for(directory)):
                    yield path

    def rivals(self, scope: str, listing: Listing) -> set[Path]:
        """The other stores that may hold pins in a scope: in it, or between it and the root."""
        owners = {f"{self.root / directory}" for directory in listing}
        found = {path for path in self.inner_stores(listing) if str(root_of(path)) in owners}
        for directory in (scope, *map(str, Path(scope).parents)) if listing else ():
            owner = self.root / directory
            found.update((beside(owner), inside(owner)))
        return {
            path for path in found - {self.store} if has_records(path) and not path.is_symlink()
        }

    def survey(self, top: str | None = None) -> Iterator[tuple[str, Listing]]:
        """Every scope at or below `top`, one at a time so that memory stays flat."""
        top = top or self.top
        root = str(self.root)
        pending = [self.scope_of(top)] if is_visible(root, top, self.view_for(top)) else []
        while pending:
            scope = pending.pop()
            listing, beyond = scan(root, scope, self.view_for(scope))
            pending += [directory for directory in beyond if within(directory, top)]
            yield scope, listing


def locate(directory: Path) -> Location:
    """Walk up for a store, as git does. Where stores nest, the outermost wins."""
    directory = Path(os.path.realpath(directory))
    for root in reversed(directory.parents):
        try:
            store = store_of(root)
        except StoreError:
            continue  # Whoever can write to a directory far above must not be able to stop us.
        if store:
            location = Location(root, str(directory.relative_to(root)), store, read_policies(store))
            if is_visible(str(root), location.top, location.view_for(location.top)):
                return location
    store = store_of(directory)
    if not store and has_parts_beside(directory) and os.access(directory.parent, os.W_OK):
        return Location(directory.parent, directory.name, None, {})
    return Location(directory, ".", store, read_policies(store) if store else {})


def place_for(root: Path, has_checkpoints: bool) -> Path:
    """Beside a directory that itself holds checkpoints, since trainers parse every entry there."""
    parent = root.parent
    can_go_beside = os.access(parent, os.W_OK) and parent.stat().st_dev == root.stat().st_dev
    return beside(root) if has_checkpoints and root != parent and can_go_beside else inside(root)
