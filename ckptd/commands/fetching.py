"""Fetching one save into a directory, for `latest`, `best` and `restore` with `--mirror`."""

import os
import time
from collections.abc import Callable, Container, Sequence
from functools import partial
from pathlib import Path
from typing import TypeVar

from ckptd.commands.access import OpenTree, modify
from ckptd.commands.mirror_listing import OpenMirror
from ckptd.conversion.meter import meter
from ckptd.engine import mirroring
from ckptd.engine.run import Run
from ckptd.errors import CkptdError, Corrupt
from ckptd.filesystem import durable
from ckptd.filesystem.paths import join, relative, within
from ckptd.mirror.candidates import last_policy
from ckptd.mirror.contents import RemoteSave
from ckptd.mirror.fetch import Fetch, pointers_for, write_pointers
from ckptd.mirror.history import standing
from ckptd.mirror.manifest import shareable
from ckptd.records import Policy, Record

T = TypeVar("T")


class Taken(CkptdError):
    """Another file has the name of the save that was to be fetched."""


def in_home(home: str, work: Callable[[Run], T], opened: OpenTree) -> T:
    location = opened.tree.location
    return opened.with_run(location.scope_of(join(location.top, home)), work)


def change_home(directory: Path, home: str, work: Callable[[Run], T]) -> T:
    return modify(directory, partial(in_home, home, work))


def bring(
    mirror: OpenMirror,
    save: RemoteSave,
    directory: Path,
    *,
    displaces: Container[str] | None = None,
    pin: bool = False,
) -> list[str]:
    """Fetch a save and those tied to it, under `one_at_a_time`. Returns notes for the user.

    `displaces` has the ids of the local records that may give way to it. Without that a name in
    use raises Taken. Raises Corrupt if the mirror's save is damaged.
    """
    remote, saves = mirror.remote, mirror.contents.saves
    fetches = [Fetch(each, directory) for each in (*tied(save, saves), save)]
    anchors = [anchor for fetch in fetches for anchor in fetch.anchors_in_use()]
    if anchors and displaces is None:
        raise Taken(f"{directory / anchors[0]} exists and is not overwritten")
    notes = []
    with meter.get()(f"fetching {save.record.path}") as progress:
        while taken := [anchor for fetch in fetches for anchor in fetch.download(remote, progress)]:
            notes += change_home(directory, save.home, partial(_make_way, taken, displaces or ()))
    policy = shareable(last_policy(saves), rules=False)

    def record_policy(opened: OpenTree) -> None:
        """With no settings of its own, the tree is read as the machine before read it."""
        location = opened.tree.location
        if opened.tree.writable and not location.policy_for(location.top):
            opened.tree.writable.record_policies({location.top: policy})

    def take_in(fetch: Fetch, run: Run) -> Record | None:
        """Under the run's lock, so that a daemon cannot prune the save before it has its pin."""
        fetch.put_in_place()
        if not run.store:
            return None
        top, fetched = run.tree.location.top, fetch.save
        known = {relative(p.source, top) for p in run.headers.pointers if within(p.source, top)}
        known -= {relative(path, top) for record in run.all for path in record.save.files}
        pointers = pointers_for(fetched, saves, resuming=displaces is not None and not pin)
        write_pointers(directory, pointers, known)
        url = join(remote.url, fetched.home)
        return mirroring.take_in(run, fetched.record, url, pin=pin and fetched is save)

    def take_all() -> list[Record | None]:
        if policy != Policy():
            modify(directory, record_policy)
        return [change_home(directory, each.save.home, partial(take_in, each)) for each in fetches]

    # An empty directory gets its store only once a save is in it.
    if not (records := take_all())[-1]:
        records = take_all()
    for fetch in fetches:
        fetch.finish()
    if not (record := records[-1]) or record.status != "ok":
        state = f"{record.status}: {record.problem}" if record else "no save"
        raise Corrupt(f"here it is {state}")
    return notes


def tied(save: RemoteSave, saves: Sequence[RemoteSave]) -> list[RemoteSave]:
    """Of several under one name, the one that was saved at the same time."""
    found = [each for each in standing(saves) if each.anchor in save.record.save.ties]
    found.sort(key=lambda each: -abs(each.record.save.mtime - save.record.save.mtime))
    return list({each.anchor: each for each in found}.values())


def _make_way(anchors: Sequence[str], displaces: Container[str], run: Run) -> list[str]:
    moved = mirroring.make_way(run, anchors, displaces)
    notes = [f"the {record.path} that was here is now in the trash" for record in moved]
    # What is no save, such as a directory that a kill left with none, is only moved aside.
    for path in filter(os.path.lexists, map(run.tree.location.directory.joinpath, anchors)):
        aside = path.with_name(f".{path.name}.before-{time.time_ns()}")
        durable.move(path, aside)
        notes.append(f"the {path.name} that was here is now {aside}")
    return notes
