"""The operation `relocate`, and where a new store is made."""

import logging
from pathlib import Path

from ckptd.engine.headers import Headers, sources_of
from ckptd.engine.relocation.adoption import adopt, refuse_if_watched
from ckptd.engine.tree import Tree
from ckptd.errors import StoreError
from ckptd.filesystem import durable
from ckptd.filesystem.paths import parent
from ckptd.findings import Outline
from ckptd.journal import say
from ckptd.store import codec
from ckptd.store.location import inside, is_store, place_for, store_of
from ckptd.store.store import Store
from ckptd.text import cause


def relocate(tree: Tree, store: Path, *, leave_copies: bool = False) -> bool:
    """Put a store where it belongs. True if it had to move.

    The tree's own store leaves a root in which checkpoints have appeared, and any other is merged
    into it. With `leave_copies`, the old paths of the copies work until a daemon removes them.
    """
    if store == tree.location.store:
        return _move_aside(tree)
    adopt(tree, store, leave_copies=leave_copies)
    return True


def has_checkpoints(tree: Tree) -> bool:
    """Whether the root itself does, as opposed to the runs below it."""
    headers = Headers(tree, ".")
    headers.take(tree.location.scan("."))
    return any(parent(anchor) == "." for save in headers.saves for anchor in save.anchors)


def with_store(tree: Tree) -> Tree:
    """The tree with a store, which takes over the headers that have been read so far."""
    root = tree.location.root
    # An inner daemon would take the new store for its own, and no one would adopt the old.
    for inner in filter(is_store, tree.inner_stores()):
        refuse_if_watched(inner)
    crowded = has_checkpoints(tree)
    path = store_of(root) or place_for(root, crowded)
    try:
        store = Store.create(path, tree.catalog.freshness())
    except OSError as error:
        raise StoreError(f"the store cannot be made: {cause(error)}") from error
    if crowded and path == inside(root):
        reason = f"{root.parent} is read-only or another file system"
        say(f"the store has to go among the checkpoints, as {reason}", logging.WARNING)
    made = Tree(tree.location._replace(store=path), tree.reader, writes=True)
    made.nested = tree.nested
    pointers = tree.catalog.column("pointers")
    for scope in tree.catalog.freshness():
        outlines = list(tree.catalog.outlines(scope))
        store.admit(sources_of((p, codec.typed(body[2], Outline)) for p, body in outlines))
        made.catalog.commit(scope, {"pointers": pointers.get(scope)}, (), outlines)
    return made


def _move_aside(tree: Tree) -> bool:
    root = tree.location.root
    if tree.location.store != inside(root) or (place := place_for(root, True)) == inside(root):
        return False
    if not has_checkpoints(tree):
        return False
    durable.move(inside(root), place)
    return True
