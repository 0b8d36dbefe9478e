"""Reading manifests and notes. Whoever can write to a mirror can write one, so none is trusted."""

import json
import re
from itertools import pairwise
from typing import TypeVar

import msgspec
from msgspec.structs import replace

from ckptd.config import values
from ckptd.filesystem.paths import parent
from ckptd.mirror.manifest import FORMAT, Manifest, Notes, is_confined, portable, shareable
from ckptd.mirror.remote import FOLDER

LARGEST = 64 << 20
_NAME = re.compile(r"[0-9a-f]{16}")
_LAST_TIME = 2**63 / 1e9

T = TypeVar("T")


class Damaged(ValueError):
    """A file of the mirror's own cannot be used."""


class TooNew(Damaged):
    """A later release wrote it."""


def read_manifest(data: bytes, *, is_claim: bool = False) -> Manifest:
    manifest = _parsed(data, Manifest)
    if not all(map(_NAME.fullmatch, (manifest.id, manifest.claim))):
        raise Damaged("its id is not one of ckptd's")
    for path, member in manifest.files.items():
        own = re.fullmatch(rf"{re.escape(FOLDER)}/{_NAME.pattern}/(.*)", member.key, re.DOTALL)
        if not is_confined(path) or (own[1] if own else member.key) != path:
            raise Damaged(f"the path {path} leaves its directory, or is not that of its object")
        is_hashed = is_claim or re.fullmatch(r"[0-9a-f]{64}", member.sha256)
        if not is_hashed or member.size < 0 or abs(member.mtime_ns) >= 2**63:
            raise Damaged(f"the hash, size or time of {path} is impossible")
    for path, target in manifest.links.items():
        if not is_confined(path) or not is_confined(target):
            raise Damaged(f"the link {path} leaves its directory")
    if _nest([*manifest.files, *manifest.links]):
        raise Damaged("one of its files lies inside another")
    for pattern in manifest.policy.settings.pattern:
        try:
            values.pattern(pattern)
        except ValueError:
            raise Damaged(f"{pattern} is no pattern") from None
    notes, policy = _checked(manifest.notes, manifest), shareable(manifest.policy)
    return replace(manifest, notes=notes, policy=policy)


def read_notes(data: bytes, manifest: Manifest) -> Notes:
    return _checked(_parsed(data, Notes), manifest)


def _checked(notes: Notes, manifest: Manifest) -> Notes:
    save = notes.record.save
    places = (path for path in (save.run, save.original) if path != ".")
    if not all(map(is_confined, (*places, *save.anchors))) or _nest(save.anchors):
        raise Damaged("its record leaves its directory")
    anchors = set(save.anchors)
    used = {anchor_of(path, anchors) for path in (*manifest.files, *manifest.links)}
    is_known = save.files and {*save.files, *save.essential} <= manifest.files.keys()
    if not is_known or used != anchors:
        raise Damaged("its record and its files differ")
    numbers = (*save.position, save.step, save.epoch, notes.record.ordinal, save.size)
    if not abs(save.mtime) < _LAST_TIME or not all(abs(n or 0) < 1e300 for n in numbers):
        raise Damaged("its time or position is impossible")
    return replace(notes, record=portable(notes.record))


def anchor_of(path: str, anchors: set[str]) -> str:
    """The one that is the path or lies above it, or "." if none does."""
    while path != "." and path not in anchors:
        path = parent(path)
    return path


def _nest(paths: list[str] | tuple[str, ...]) -> bool:
    """Whether one path is another, or a directory above it."""
    ordered = sorted(path.split("/") for path in paths)
    return any(b[: len(a)] == a for a, b in pairwise(ordered))


def _parsed(data: bytes, kind: type[T]) -> T:
    try:
        body = json.loads(data)
    except (ValueError, RecursionError):
        raise Damaged("it is not JSON") from None
    if isinstance(body, dict) and type(body.get("format")) is int and body["format"] > FORMAT:
        raise TooNew("it was written by a newer ckptd; upgrade to use it")
    try:
        return msgspec.convert(body, kind)
    except (ValueError, OverflowError) as error:
        raise Damaged(str(error)) from None
