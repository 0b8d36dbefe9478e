"""What a trainer's pointer would say if it named another save of the same series. Pure."""

import re
from collections.abc import Iterator

from ckptd.discovery.names import parse
from ckptd.filesystem.paths import basename
from ckptd.records import Save


def repointed(target: str, old: Save, new: Save) -> str | None:
    """`target` is a path or a bare position that means `old`. None if it has no counterpart."""
    if target.isdecimal():
        named = zip(old.position, new.position, strict=False)
        numbers = (*named, (old.step, new.step), (old.epoch, new.epoch))
        found = (after for before, after in numbers if before == int(target) and after is not None)
        width = len(target) if target.startswith("0") else 0
        return next((f"{after:0{width}.0f}" for after in found), None)
    parts, names = target.split("/"), dict(_counterparts(old, new))
    if names.keys().isdisjoint(parts):
        return None
    return "/".join(names.get(part, part) for part in parts)


def _counterparts(old: Save, new: Save) -> Iterator[tuple[str, str]]:
    """The names that differ only in their numbers, with and without their endings.

    A save that was cut off may lack some members, so the order of the members says nothing.
    """
    others = [parse(basename(path)) for path in (*new.anchors, *new.files)]
    for name in (parse(basename(path)) for path in (*old.files, *old.anchors)):
        alike = [other.text for other in others if other.skeleton == name.skeleton]
        if alike and name.text not in alike:
            yield name.text, alike[0]
            yield name.text.removesuffix(name.suffix), alike[0].removesuffix(name.suffix)


def in_text(text: str, target: str, new_target: str) -> str:
    """A pointer file's text with its target replaced, wherever that is a word of its own."""
    return re.sub(rf"(?<![\w.]){re.escape(target)}(?!\w|\.\d)", lambda _: new_target, text)
