"""Which object holds each file of an upload, so that none that is in use is overwritten. Pure."""

import hashlib

from msgspec.structs import replace

from ckptd.filesystem.paths import join, parent
from ckptd.mirror.contents import Contents
from ckptd.mirror.history import standing
from ckptd.mirror.manifest import Manifest, Member
from ckptd.mirror.parsing import anchor_of
from ckptd.mirror.remote import FOLDER


def name_for(*facts: object) -> str:
    return hashlib.blake2b(ascii(facts).encode(), digest_size=8).hexdigest()


def weights_of(manifest: Manifest) -> set[str]:
    save = manifest.notes.record.save
    return set(save.essential or save.files)


def earlier_manifest(draft: Manifest, home: str, contents: Contents) -> Manifest | None:
    """That of the same save before it gained or changed a member: one whose weights it has."""

    def has(path: str, old: Member) -> bool:
        new = draft.files.get(path)
        return new is not None and (new.size, new.mtime_ns) == (old.size, old.mtime_ns)

    anchors = {join(home, anchor) for anchor in draft.notes.record.save.anchors}
    alike = [
        save
        for save in contents.saves
        if save.anchor in anchors and save.home == home
        if not save.pruned and not save.fault
        if all(has(path, save.manifest.files[path]) for path in weights_of(save.manifest))
    ]
    return next((save.manifest for save in standing(alike)), None)


class Taken:
    """The keys that hold an object or that a claim names, and the directories above them."""

    def __init__(self, contents: Contents) -> None:
        self._keys = {*contents.objects, *(key for _, key in contents.named())}
        self._directories: set[str] = set()
        for key in self._keys:
            while (key := parent(key)) not in self._directories:
                self._directories.add(key)

    def __contains__(self, key: str) -> bool:
        return key in self._directories or anchor_of(key, self._keys) != "."


def under_own_keys(draft: Manifest) -> Manifest:
    """Members that share an earlier manifest's object have their key already."""
    files = {
        path: replace(member, key=member.key or f"{FOLDER}/{draft.id}/{path}")
        for path, member in draft.files.items()
    }
    return replace(draft, claim=draft.id, files=files)


def under_own_paths(draft: Manifest, home: str, taken: Taken) -> Manifest | None:
    """None where that would mix two saves' files. Only one machine can get the claim's name."""
    save = draft.notes.record.save
    if draft.extends:
        is_free = all(member.key in ("", path) for path, member in draft.files.items())
        is_free = is_free and any(member.key for member in draft.files.values())
    else:
        is_free = not any(join(home, anchor) in taken for anchor in save.anchors)
    if not save.position or not is_free:
        return None
    files = {
        path: member if member.key or join(home, path) in taken else replace(member, key=path)
        for path, member in draft.files.items()
    }
    claim = name_for(draft.extends or save.anchors[0])
    return replace(under_own_keys(replace(draft, files=files)), claim=claim)
