"""Digests of content, from the structure and the CRCs that a check finds anyway."""

import hashlib
from array import array
from collections.abc import Iterable, Mapping

from ckptd.formats.content.document import Document
from ckptd.formats.content.tensors import Storage
from ckptd.formats.pickles import pickler

LENGTH = 32


def of_bytes(*pieces: bytes) -> str:
    digest = hashlib.sha256()
    for piece in pieces:
        digest.update(piece)
    return digest.hexdigest()[:LENGTH]


def of_lines(lines: Iterable[str]) -> str:
    return of_bytes("\n".join(lines).encode(errors="backslashreplace"))


def of_document(document: Document, crcs: Mapping[Storage, int] | None = None) -> str:
    """Without `crcs`, from the CRCs that the file states."""
    stated = document.structure
    structure = pickler.dump(document.content)[0] if stated is None else stated
    found = [crcs[s] if crcs else s.crc or 0 for s in document.storages]
    return of_bytes(structure, array("I", found).tobytes())
