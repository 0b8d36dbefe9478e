"""One save, opened: its members, its parts and its normalized dict."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from ckptd.conversion import collector, recent
from ckptd.errors import BadCheckpoint, Changed, Corrupt, Foreign, Truncated, Unsupported
from ckptd.findings import Request
from ckptd.formats.content import limits
from ckptd.formats.content.document import Document
from ckptd.formats.content.tensors import DamagedStorage
from ckptd.formats.readers import texts
from ckptd.formats.readers.dcp import SHARD_SUFFIX
from ckptd.normalize import layout
from ckptd.normalize.config import find_config
from ckptd.normalize.gathering import find_parts, unbundled
from ckptd.normalize.parts import Parts, named_network
from ckptd.normalize.renewal import renewed
from ckptd.normalize.shards import Hints


def parts_of(members: dict[str, Any], model_key: str | None, hints: Hints | None = None) -> Parts:
    if len(members) == 1:
        ((name, content),) = members.items()
        if layout.is_normalized(content):
            return layout.own_parts(name, content, model_key)
    return find_parts(members, model_key, hints)


class OpenSave:
    """`omitted` are the members that are no data to ckptd, and so are not in its copy.

    `copy` is the content of a normalized file. If it `is_outdated`, it is read as made anew.
    """

    def __init__(self, request: Request, documents: dict[str, Document], omitted: list[str]):
        self.request, self.documents, self.omitted = request, documents, omitted
        self.members = {
            name: texts.kept(name, each) if each.format == "text" else each.content
            for name, each in documents.items()
        }
        self.several = len(documents) + len(omitted) > 1
        data = {n: c for n, c in self.members.items() if documents[n].format != "text"}
        first = next(iter(data.values()))
        self.copy: Any = first if len(data) == 1 and layout.is_normalized(first) else None
        self.inert = sorted(set().union(*(document.inert for document in documents.values())))
        self.metadata = {name: each.metadata for name, each in documents.items() if each.metadata}
        self.is_outdated = False
        if self.copy and (fresh := renewed(self.copy, request.model_key)):
            self.copy, self.is_outdated = fresh, True
        hints = Hints(classes=self.inert, metadata=self.metadata, alone=len(request.files) == 1)
        members = dict.fromkeys(data, self.copy) if self.copy else self.members
        self.parts = parts_of(members, request.model_key, hints)

    @property
    def original(self) -> Any:
        if self.copy:
            return self.copy["original"]
        return self.members if self.several else next(iter(self.members.values()))

    @property
    def config(self) -> Any:
        return self.copy["config"] if self.copy else find_config(unbundled(self.members))

    @property
    def main_file(self) -> str | None:
        parts = self.parts
        weights = [parts.model] if parts.model else parts.networks or parts.loose
        return weights[0].member if weights else None

    def normalized(self, digest: str) -> dict[str, Any]:
        return layout.normalized(
            self.parts,
            step=self.request.step,
            epoch=self.request.epoch,
            metrics={name: float(value) for name, value in self.request.metrics.items()},
            config=self.config,
            original=self.original,
            source=self.source(digest),
        )

    def source(self, digest: str) -> dict[str, Any]:
        if self.copy:
            kept: dict[str, Any] = self.copy["source"]
            return kept
        documents = self.documents
        return {
            "files": self.sizes(),
            "digest": digest,
            "formats": {name: document.format for name, document in documents.items()},
            **layout.changes(self.parts),
            "inert": self.inert,
            "omitted": self.omitted,
            "texts": {
                name: _text(self.members[name], document)
                for name, document in documents.items()
                if document.format == "text"
            },
            "metadata": self.metadata,
        }

    def sizes(self) -> dict[str, int]:
        sizes = {}
        for name, document in self.documents.items():
            own, *shards = document.files
            sizes[name] = own.size
            folder = os.path.dirname(name)
            sizes |= {os.path.join(folder, os.path.basename(s.path)): s.size for s in shards}
        return sizes

    def warnings(self) -> list[str]:
        parts, key = self.parts, self.request.model_key
        found = [
            f"no key of {part.key} was renamed, since the names would clash: {part.renaming.clash}"
            for part in parts.networks
            if part.renaming.clash
        ]
        bare = [n for n, d in self.documents.items() if d.storages and not d.checksummed]
        if bare:
            found.append("no checksum could be verified" + f" in {', '.join(bare)}" * self.several)
        if key and parts.networks and not named_network(parts.networks, key):
            found.append(f"it has no network named {key}, only {self.network_names()}")
        reasons = [part.partial for part in parts.networks if part.partial]
        if reasons and not parts.model:
            found.append(f"`model` is None, since it holds only shards: {reasons[0]}")
        elif parts.networks and not parts.model:
            found.append(f"`model` is None: choose one of {self.network_names()} with --model-key")
        return found

    def network_names(self) -> str:
        keys = [part.key for part in self.parts.networks]
        return ", ".join(keys[:10] + ["..."] * (len(keys) > 10))

    @property
    def paths(self) -> list[str]:
        shards = [file.path for document in self.documents.values() for file in document.files]
        return [*self.request.files.values(), *shards]

    @contextmanager
    def blamed(self) -> Iterator[None]:
        """Damage found meanwhile is named, or put down to a change if the files did change."""
        try:
            yield
        except RecursionError:
            # Shared parts can lie deeper along one path than along the one that was first read.
            raise limits.too_deep() from None
        except BadCheckpoint as error:
            self.check_unchanged()
            if isinstance(error, DamagedStorage):
                raise self._named(error) from None
            raise

    def _named(self, error: DamagedStorage) -> Corrupt:
        for member, document in self.documents.items():
            if error.storage in document.storages or error.storage in document.extras:
                where = f" of {member}" * self.several
                return Corrupt(f"{error} in {document.name(error.storage)}{where}")
        return error

    def check_unchanged(self) -> None:
        for member, document in self.documents.items():
            if any(file.changed() for file in document.files):
                raise Changed(f"{member if self.several else 'it'} changed while it was read")


def _text(content: Any, document: Document) -> str:
    return content if isinstance(content, str) else texts.decoded(document.structure or b"")


@contextmanager
def opened(request: Request) -> Iterator[OpenSave]:
    with collector.paused(), ExitStack() as stack:
        save = OpenSave(request, *_open_members(request.files, stack))
        with save.blamed():
            yield save


def _open_members(files: dict[str, str], stack: ExitStack) -> tuple[dict[str, Document], list[str]]:
    documents: dict[str, Document] = {}
    for name, path in sorted(files.items()):
        if not name.endswith(SHARD_SUFFIX) and (document := _open_member(name, path, len(files))):
            stack.callback(document.close)
            if document.format != "text" or document.structure is not None:
                documents[name] = document
    formats = {document.format for document in documents.values()}
    shards = [name for name in files if name.endswith(SHARD_SUFFIX)]
    if shards and "dcp" not in formats:
        raise Truncated("its .metadata is missing")
    if formats <= {"text"}:
        raise Unsupported("it is text" if len(files) == 1 else "none of its files is a checkpoint")
    return documents, sorted(files.keys() - documents.keys() - set(shards))


def _open_member(name: str, path: str, count: int) -> Document | None:
    try:
        return recent.open_document(path)
    except BadCheckpoint as error:
        if count == 1:
            raise
        if isinstance(error, Foreign) or _is_empty(path):
            return None
        raise type(error)(f"{name}: {error}") from error


def _is_empty(path: str) -> bool:
    """Only the saves before it can tell whether an empty member is damage, so discovery does."""
    return os.path.isfile(path) and not os.path.getsize(path)
