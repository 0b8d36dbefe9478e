"""The mirror's format, as `README` describes it.

Paths in a manifest are relative to the save's home, so a URL at any level above it will do.
"""

import posixpath
import re
from collections.abc import Callable
from functools import partial
from typing import Any, Literal

from msgspec import Struct
from msgspec.structs import replace

from ckptd.config.settings import KEEP_SETTINGS, Settings
from ckptd.discovery.ignored import ignored_as, is_temporary
from ckptd.discovery.scan import STORE_SUFFIX
from ckptd.filesystem.paths import join, relative, within
from ckptd.mirror.remote import FOLDER
from ckptd.records import Pointer, Policy, Record
from ckptd.sweeps.summaries import Setup

FORMAT = 1
README_KEY = f"{FOLDER}/README.txt"
README = f"""\
This is a mirror of checkpoints, kept by ckptd. `ckptd list URL` shows what it holds.
In each directory that has checkpoints:

PATH                            a numbered save's file, byte for byte
{FOLDER}/ID/PATH           a file whose own path is taken, or has no position
{FOLDER}/NAME.claim        the keys that an upload writes; it comes first and goes last
{FOLDER}/ID.json           the manifest; the save exists once this does
{FOLDER}/ID.notes          the scores and pointers that came later
{FOLDER}/ID.pinned         the save is pinned
{FOLDER}/ID.pruned-AT-FOR  it went to the trash at that time, for that many seconds
"""
# The settings that a checkpoint's health and rank depend on.
_READING = ("best_by", "best_mode", "pattern", "model_key", "ignore_nonfinite")
# Surrogates other than those that stand for a file name's undecodable bytes.
_NO_FILE_NAME = re.compile("[\ud800-\udc7f\udd00-\udfff]")


class Member(Struct, frozen=True, omit_defaults=True, gc=False):
    """A file of a save, and the object that holds it. A claim has no hashes yet."""

    size: int
    mtime_ns: int
    mode: int
    key: str = ""
    sha256: str = ""


class PointerFile(Struct, frozen=True, omit_defaults=True, gc=False):
    """A trainer's pointer to a save. One of the kind "other" keeps the save, but is not fetched."""

    pointer: Pointer
    kind: Literal["text", "symlink", "other"]
    mtime_ns: int
    text: str = ""


class Notes(Struct, frozen=True, omit_defaults=True):
    """What may change while a save's files do not. `setup` is its run's, while it was newest."""

    record: Record
    pointers: tuple[PointerFile, ...] = ()
    setup: Setup | None = None


class Manifest(Struct, frozen=True, kw_only=True):
    """`writer` stands for the store that uploaded the save, and `policy` has its keep rules.

    `links` are the symlinks inside a checkpoint directory. `extends` is an earlier manifest of the
    same save, from before it gained or changed a member, with which it shares objects.
    """

    format: int = FORMAT
    id: str
    claim: str
    writer: str
    uploaded: float
    files: dict[str, Member]
    links: dict[str, str] = {}
    extends: str | None = None
    notes: Notes
    policy: Policy = Policy()

    def keys(self, home: str) -> list[str]:
        return [join(home, member.key) for member in self.files.values()]


def own_key(home: str, name: str) -> str:
    return join(home, f"{FOLDER}/{name}")


def moved_pointer(pointer: Pointer, move: Callable[[str], str]) -> Pointer:
    target = move(pointer.target) if pointer.exact else pointer.target
    return replace(pointer, source=move(pointer.source), target=target)


def _moved(notes: Notes, move: Callable[[str], str]) -> Notes:
    pointers = (replace(each, pointer=moved_pointer(each.pointer, move)) for each in notes.pointers)
    record = replace(notes.record, save=notes.record.save.moved(move))
    return Notes(record, tuple(pointers), notes.setup)


def path_from(top: str, path: str) -> str:
    return relative(path, top) if within(path, top) else posixpath.relpath(f"/{path}", f"/{top}")


def seen_from(home: str, notes: Notes) -> Notes:
    return _moved(notes, partial(path_from, home))


def placed_in(home: str, notes: Notes) -> Notes:
    """The reverse of `seen_from`, without the pointers that lie outside what is looked at."""
    found = _moved(notes, lambda path: posixpath.normpath(join(home, path)))
    return replace(found, pointers=tuple(filter(is_harmless, found.pointers)))


def is_harmless(file: PointerFile) -> bool:
    """A manifest must not plant a program or a shell's settings under the name of a pointer."""
    source = file.pointer.source
    if not is_confined(source) or _NO_FILE_NAME.search(file.text):
        return False
    if file.kind == "symlink" and not (file.pointer.exact and is_confined(file.pointer.target)):
        return False
    *directories, name = source.split("/")
    return not any(map(is_temporary, directories)) and ignored_as(name) is None


def is_confined(path: str) -> bool:
    """Whether it names something below a directory, in one way only, and in no store."""
    return all(
        part not in ("", ".", "..", FOLDER) and not part.endswith(STORE_SUFFIX) and "\0" not in part
        for part in path.split("/")
    ) and not _NO_FILE_NAME.search(path)


def portable(record: Record) -> Record:
    """A record without what is true only of one machine's disk."""
    save = record.save
    files = {path: (0, size, mtime, 0) for path, (_, size, mtime, _) in save.files.items()}
    return Record(
        id="",
        save=replace(save, files=files),
        status="ok",
        warnings=record.warnings,
        digest=record.digest,
        norm=record.norm,
        nonfinite=record.nonfinite,
        attempt=record.attempt,
        ordinal=record.ordinal,
        first_sight=record.first_sight,
        arrival=record.arrival,
        report=record.report and replace(record.report, waits_until=0.0),
        score=record.score if record.score and record.score.error is None else None,
    )


def shareable(policy: Policy, *, rules: bool = True, **given: Any) -> Policy:
    """What a machine needs in order to read the mirror. Settings that are `given` come first."""
    fields = (*KEEP_SETTINGS, *_READING) if rules else _READING
    values = {field: given.get(field) or getattr(policy.settings, field) for field in fields}
    return Policy(Settings(**values), policy.evaluator)
