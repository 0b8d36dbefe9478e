"""The trainer's own structure again: one file, or a directory for a save of several."""

import os
from collections import Counter
from pathlib import Path
from typing import Any

from msgspec import Struct, ValidationError, convert

from ckptd.conversion.destinations import replacing_directory
from ckptd.conversion.examine import examine
from ckptd.conversion.output import (
    Output,
    SafetensorsFile,
    TorchFile,
    write_again,
    write_verified,
)
from ckptd.conversion.saves import OpenSave, opened
from ckptd.conversion.statuses import naming
from ckptd.errors import CkptdError, Corrupt
from ckptd.filesystem import durable
from ckptd.findings import Request, Verdict
from ckptd.formats.content import limits
from ckptd.formats.content.mapping import replacing_tensors
from ckptd.formats.content.walk import named_leaves, storages_in, tensors_in
from ckptd.formats.pickles import pickler
from ckptd.formats.readers import texts
from ckptd.formats.values import derived
from ckptd.formats.writers.fused import Progress

_LOST_WITH = {
    "torchscript": "the TorchScript code",
    "dcp": "the division into shards",
    "archive": "the archive around its files",
}


class Origin(Struct):
    """What the `source` of a normalized dict says about how the save was stored."""

    formats: dict[str, str] = {}
    inert: list[str] = []
    omitted: list[str] = []
    texts: dict[str, Any] = {}
    metadata: dict[str, dict[str, str]] = {}

    @property
    def several(self) -> bool:
        return len(self.formats) + len(self.omitted) > 1


def origin_of(save: OpenSave) -> Origin:
    try:
        origin = convert(save.source(""), Origin)
    except ValidationError as error:
        raise Corrupt(f"its `source` is malformed ({error})") from None
    if origin.several:
        names = save.original.keys() if isinstance(save.original, dict) else None
        if names != origin.formats.keys() or not all(map(_stays_inside, origin.formats)):
            raise Corrupt("its `source` does not name the files in `original`")
    return origin


def _stays_inside(name: str) -> bool:
    return "\0" not in name and not {"", ".", ".."} & set(name.split("/"))


def losses(origin: Origin, original: Any) -> list[str]:
    """What the trainer saved that `original` cannot give back."""
    lost = [_LOST_WITH[kind] for kind in sorted(set(origin.formats.values()) & set(_LOST_WITH))]
    if origin.inert:
        lost.append(f"the classes {', '.join(origin.inert[:5])}, which became plain data")
    if origin.omitted:
        lost.append(f"the files {', '.join(origin.omitted[:5])}")
    for name, kind in origin.formats.items():
        if kind == "pickle" and _has_tensors(original[name] if origin.several else original):
            lost.append(f"the plain pickle format of {name}")
    return lost


def _has_tensors(content: Any) -> bool:
    return any(True for _ in named_leaves(content))


def rebuild(copy: str, destination: Path) -> None:
    request = Request(files={os.path.basename(copy): copy})
    with naming(request), opened(request) as save:
        if not save.copy:
            raise CkptdError(f"{copy} is not a normalized file")
        origin = origin_of(save)
        if lost := losses(origin, save.original):
            raise CkptdError(f"{copy} cannot give the trainer's file back: it lacks {lost[0]}")
        mode = save.documents[os.path.basename(copy)].files[0].status.st_mode & 0o666
        write_original(save, origin, save.original, destination, mode=mode)


def write_original(
    save: OpenSave,
    origin: Origin,
    original: Any,
    destination: Path,
    progress: Progress | None = None,
    mode: int = 0o666,
) -> Verdict:
    """Each file comes out in the format that it had, with torch's legacy format as zip."""
    if not origin.several:
        name = next(iter(origin.formats), "")
        with durable.replacing(destination, mode) as descriptor:
            if output := _output(descriptor, origin, name, original):
                return write_verified(save, output, progress)
            return examine(save, progress=progress)[0]
    verdict = examine(save, progress=progress)[0]
    # A directory may be entered by whoever may read the files.
    directory_mode = durable.with_search(mode) | 0o700
    with replacing_directory(destination, directory_mode) as directory:
        for name, content in _each_with_its_own_data(original).items():
            durable.make_directory((directory / name).parent, directory_mode)
            with durable.replacing(directory / name, mode) as descriptor:
                if output := _output(descriptor, origin, name, content):
                    write_again(output, progress)
        save.check_unchanged()
    return verdict


def _each_with_its_own_data(members: dict[str, Any]) -> Any:
    """In a copy the ranks' pieces are views of whole tensors, which no rank's file should hold."""
    uses = Counter(storage for content in members.values() for storage in storages_in(content))
    own = {each: derived.packed(each) for each in tensors_in(members) if uses[each.storage] > 1}
    return replacing_tensors(members, own) if own else members


def _output(descriptor: int, origin: Origin, name: str, content: Any) -> Output | None:
    """A file that waits for its tensors, or None after writing one that has none."""
    kind = origin.formats.get(name)
    if kind == "safetensors":
        return SafetensorsFile(descriptor, content, origin.metadata.get(name, {}))
    if kind == "text":
        with limits.parsing("its `source`"):
            data = texts.encoded(origin.texts[name])
    elif kind == "pickle" and not _has_tensors(content):
        data = pickler.dump(content)[0]
    else:
        return TorchFile(descriptor, content)
    durable.write_all(descriptor, data, 0)
    return None
