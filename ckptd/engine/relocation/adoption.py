"""Merging an inner store into the outer one, so that each run belongs to exactly one store."""

import os
import shutil
from contextlib import nullcontext
from functools import partial
from pathlib import Path

from msgspec.structs import replace

from ckptd.engine import gate
from ckptd.engine.relocation.renames import linked, rebased, record_and_inherit
from ckptd.engine.restore import put_originals_back, restore
from ckptd.engine.run import Run, locked_run
from ckptd.engine.tree import Tree
from ckptd.errors import AlreadyWatched
from ckptd.filesystem import durable
from ckptd.filesystem.paths import join, within
from ckptd.journal import say
from ckptd.records import Policy
from ckptd.store import codec
from ckptd.store.location import Location, has_records, is_store, read_policies, root_of
from ckptd.store.store import Store


def refuse_if_watched(path: Path) -> None:
    if daemon := Store(path).daemon():
        raise AlreadyWatched(
            f"{root_of(path)} is watched by {daemon}; stop it, or name that directory"
        )


def adopt(tree: Tree, path: Path, *, leave_copies: bool = False) -> None:
    """If the tree does not write, the inner store is only read, into the catalog in memory."""
    tree.nested.discard(path)
    with tree.writable.adopting() if tree.writable else nullcontext():
        if not is_store(path):  # Another process was quicker.
            return
        if tree.writable:
            refuse_if_watched(path)
            Store(path).wait_for_runs()
        if had_records := has_records(path):
            tree.with_repair(partial(_adopt, tree, Store(path)))
        if tree.writable:
            gate.remove_merged_store(path, leave_copies=leave_copies and had_records)
            if had_records:
                say(f"adopted the pins, scores, copies and trash of {path}")


def _adopt(tree: Tree, store: Store) -> None:
    prefix = str(store.root.relative_to(tree.location.root))
    policies = read_policies(store.path)
    inner = Tree(Location(store.root, ".", store.path, policies), tree.reader, writes=tree.writes)
    if not any(within(prefix, top) for top in tree.location.policies):
        moved = {join(prefix, top): body for top, body in policies.items()}
        tree.location = tree.location._replace(policies=tree.location.policies | moved)
        if tree.writable:
            tree.writable.record_policies(codec.typed(moved, dict[str, Policy]))
    for scope in inner.freshness():
        source = inner.with_repair(partial(_all_of, inner, scope))
        with locked_run(tree, tree.location.scope_of(join(prefix, scope))) as target:
            _take_over(source, target, prefix)
    if tree.writable:
        _take_curves(store, tree.writable.tensorboard / prefix, tree.writable)
        tree.writable.admit([prefix])


def _all_of(inner: Tree, scope: str) -> Run:
    """It needs no lock, since a superseded store admits no other work."""
    gate.finish_moves(source := Run(inner, scope))
    source.recall_history()
    return source


def _take_over(source: Run, target: Run, prefix: str) -> None:
    """Copies are linked and the trash is renamed, so that this can be cut short and repeated."""
    if target.store and source.store and target.store.mode & ~source.store.mode:
        target.store.admit(join(prefix, path) for r in source.all for path in r.save.files)
    if source.store and target.store and _device(source.store) != _device(target.store):
        for record in (record for record in source.all if record.trashed):
            restore(source, record, pinned=False)  # A trash serves only its own file system.
        for record in (record for record in source.all if record.before_slimming):
            put_originals_back(source, record)
    _restore_pinned(source, target, prefix)
    own = {record.save.anchors: record for record in target.present}
    for old in source.all:
        new = rebased(old, prefix)
        if target.store and (theirs := old.before_slimming) and (ours := new.before_slimming):
            target.trash.take_from(source.trash, theirs, ours)
        if old.place == "present" and (same := own.get(new.save.anchors)):
            score = same.score or (old.score if old.digest == same.digest else None)
            same = replace(same, pinned=same.pinned or old.pinned, score=score)
            if not old.slimmed:
                target.put(same)
                continue
            # The inner record is the one that knows what the save was, and it takes over.
            target.put_instead(record for record in target.all if record.id != same.id)
            new = replace(new, pinned=same.pinned)
        if old.copy and (copy := source.copy_of(old)):
            new = replace(new, copy=replace(old.copy, path=linked(copy, target)))
        if old.trashed and target.store:
            target.trash.write_manifest(new)
            target.trash.take_from(source.trash, old, new)
        target.put(replace(new, rebuilt=new.rebuilt or source.is_rebuilt))
    target.state.reading = source.state.reading
    record_and_inherit(target, target.tree.location.scan(target.scope))
    target.publish()


def _restore_pinned(source: Run, target: Run, prefix: str) -> None:
    """A run that is moved or copied here may arrive, and be pruned, ahead of its store."""
    pinned = {rebased(r, prefix).path for r in source.present if r.pinned}
    target.recall_trash()
    trashed = {r.path: r for r in sorted(target.all, key=lambda r: r.order) if r.trashed}
    for path in pinned & trashed.keys() if target.store else ():
        if not os.path.lexists(target.root / path):
            restore(target, trashed[path])


def _device(store: Store) -> int:
    return store.path.stat().st_dev


def _take_curves(inner: Store, destination: Path, outer: Store) -> None:
    for curve in inner.tensorboard.glob("*"):
        if not (destination / curve.name).exists():
            shutil.move(curve, outer.made(destination) / curve.name)
            durable.sync_directory(destination)
