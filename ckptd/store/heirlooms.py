"""Pins and best scores that follow their files when a run is renamed or moved."""

import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from ckptd.discovery.scan import STORE_SUFFIX
from ckptd.paths import basename
from ckptd.records import Record, Save, Score
from ckptd.store import codec
from ckptd.store.site import beside, inside
from ckptd.store.store import Ledger


class Heirloom(Struct, frozen=True, omit_defaults=True):
    """A save is known again by a file's size and mtime, with its name or its inode."""

    name: str
    stamp: tuple[int, int, int]
    pinned: bool = False
    score: Score | None = None


def _main_file(save: Save) -> tuple[str, tuple[int, int, int]]:
    path = next(iter(save.essential or save.files))
    return basename(path), save.files[path][:3]


def heirlooms_of(records: Iterable[Record]) -> list[Heirloom]:
    return [
        Heirloom(*_main_file(r.save), r.pinned, r.score) for r in records if r.pinned or r.score
    ]


def left_behind(root: Path, own: Path | None) -> Iterator[Heirloom]:
    """Those in other stores that may have served `root`, under another name or from above."""
    above = [place(parent) for parent in root.parents for place in (beside, inside)]
    for store in {*root.parent.glob(f".*{STORE_SUFFIX}"), *above} - {own}:
        with suppress(OSError):
            if store.lstat().st_uid in (os.geteuid(), root.stat().st_uid):
                for path in store.glob("kept/*/records.json"):
                    ledger = codec.read(path, Ledger)
                    yield from heirlooms_of(ledger.records if ledger else ())


def inheriting(records: Iterable[Record], heirlooms: Iterable[Heirloom]) -> Iterator[Record]:
    """The records that have something to inherit, with it."""
    by_size_and_time: dict[tuple[int, int], list[Heirloom]] = {}
    for heirloom in heirlooms:
        by_size_and_time.setdefault(heirloom.stamp[1:], []).append(heirloom)
    for record in records if by_size_and_time else ():
        name, stamp = _main_file(record.save)
        for heirloom in by_size_and_time.get(stamp[1:], ()):
            # A namesake is enough to keep a file, and only the very file to vouch for a score.
            is_same_file = heirloom.stamp == stamp
            if is_same_file or heirloom.name == name:
                score = record.score or (heirloom.score if is_same_file else None)
                yield (
                    record := replace(record, pinned=record.pinned or heirloom.pinned, score=score)
                )
