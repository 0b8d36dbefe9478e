"""A daemon's claim to its root, which lasts through outages and moves of the store."""

import logging
import threading
from contextlib import ExitStack, suppress
from pathlib import Path

from ckptd.config.settings import KEEP_SETTINGS, Settings
from ckptd.engine import room
from ckptd.engine.readers import Reader
from ckptd.engine.relocation import placement
from ckptd.engine.tree import Tree
from ckptd.errors import AlreadyWatched
from ckptd.filesystem.paths import within
from ckptd.journal import say
from ckptd.records import Policy
from ckptd.reporting.curves import Curves
from ckptd.store import codec, locks
from ckptd.store.location import Location, locate

# What other commands need in order to see a tree as `watch` does. Never code, or a secret.
_RECORDED = [
    *KEEP_SETTINGS,
    "best_by",
    "best_mode",
    "trash_for",
    "quota",
    "mirror",
    "mirror_rules",
    "pattern",
    "exclude",
    "model_key",
    "ignore_nonfinite",
    "eval_every",
    "alert_on",
]


def _inode(path: Path | None) -> tuple[int, int] | None:
    with suppress(OSError):
        return (found.st_dev, found.st_ino) if path and (found := path.stat()) else None
    return None


class Claim:
    def __init__(self, directory: Path, settings: Settings, reader: Reader, *, live: bool) -> None:
        self.directory = directory
        self.evaluator: str | None = None
        self.curves: Curves | None = None
        self._policy = Policy(
            Settings(**{field: getattr(settings, field) for field in _RECORDED}),
            evaluating=settings.evaluates,
            live=live,
        )
        self._reader = reader
        self._lock = threading.RLock()
        self._tree_claim, self._store_claim = ExitStack(), ExitStack()
        self._used_mark: ExitStack | None = None
        self._root_inode: object = None
        self._store_inode: object = None
        self.last_tree: Tree | None = None

    def tree(self) -> Tree:
        """The tree as it is now. Raises AlreadyWatched if another daemon has it."""
        with self._lock:
            if (inode := _inode(self.directory)) != self._root_inode:
                self._tree_claim.close()
                self._root_inode = None
                if inode:
                    self._tree_claim = locks.claim_tree(self.directory)
                self._root_inode = inode
            found = locate(self.directory)
            location = self._as_watched(found)
            if not self.last_tree or (location.store, _inode(location.store)) != self._store_inode:
                self._open(Tree(location, self._reader, writes=True))
            assert self.last_tree
            self.last_tree.location = location
            if found.policies != location.policies and (store := self.last_tree.writable):
                if not store.daemon(location.top):
                    self._open(self.last_tree)  # The store was emptied, lock and all.
                policy = codec.typed(location.policies[location.top], Policy)
                self._tell_of_changes(found.policies.get(location.top), policy)
                store.record_policies(
                    {location.top: policy}, found.policies.keys() - location.policies
                )
            return self.last_tree

    def _tell_of_changes(self, recorded: object, policy: Policy) -> None:
        """Leaving an option out can expose files to the rules that it sheltered."""
        before = codec.typed(recorded or {}, Policy)
        dropped = [
            f"--exclude {g}" for g in before.settings.exclude if g not in policy.settings.exclude
        ]
        dropped += ["an evaluator"] * (before.evaluating and not policy.evaluating)
        if dropped:
            say(f"{self.directory} is now watched without {' or '.join(dropped)}", logging.WARNING)

    def _as_watched(self, location: Location) -> Location:
        # Without an evaluator, the last one's scores still choose the best.
        evaluator = self.evaluator or location.policy_for(location.top).get("evaluator")
        policy = codec.as_stored(self._policy.with_evaluator(evaluator))
        others = {
            top: body for top, body in location.policies.items() if not within(top, location.top)
        }
        return location._replace(policies=others | {location.top: policy})

    def _open(self, tree: Tree) -> None:
        self._store_claim.close()
        if store := tree.writable:
            location = tree.location
            for top in locate(self.directory).policies:
                nested = top != location.top and (
                    within(top, location.top) or within(location.top, top)
                )
                if nested and (holder := store.daemon(top)):
                    raise AlreadyWatched(f"{location.root / top} is already watched by {holder}")
            self._store_claim = store.claim(location.top)
            self._used_mark = self._used_mark or locks.mark_as_used(self.directory)
            self._store_claim.enter_context(room.sharing_the_disk(tree))
            store.tidy()
            self.curves = Curves(store.tensorboard)
            if self._policy.live or location.top not in locate(self.directory).policies:
                say(f"the store of {self.directory} is {store.path}")
        self.last_tree = tree
        self._store_inode = tree.location.store, _inode(tree.location.store)

    def with_store(self) -> Tree:
        with self._lock:
            if not (tree := self.tree()).store:
                self._open(placement.with_store(tree))
            return self.tree()

    def keep_store_clear(self) -> bool:
        """True if the store had to move, because checkpoints have appeared in the root itself."""
        with self._lock:
            store = (tree := self.tree()).location.store
            return store is not None and placement.relocate(tree, store)

    @property
    def has_had_store(self) -> bool:
        return self._used_mark is not None

    def release(self) -> None:
        if self.last_tree and self.last_tree.store:
            self.last_tree.store.catalog.close()
        if self._used_mark:
            self._used_mark.close()
        self._store_claim.close()
        self._tree_claim.close()
