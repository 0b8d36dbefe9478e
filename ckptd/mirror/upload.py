"""One save's upload: its claim, then its files, then its manifest."""

import hashlib
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import suppress

from msgspec.structs import replace

from ckptd.discovery.scan import MTIME
from ckptd.errors import Changed, MirrorError, Unreadable
from ckptd.filesystem.paths import join, relative, within
from ckptd.mirror import keys, threads
from ckptd.mirror.contents import Contents, Reader
from ckptd.mirror.decisions import SILENCE
from ckptd.mirror.manifest import Manifest, Member, Notes, is_confined, own_key, seen_from
from ckptd.mirror.parsing import LARGEST, Damaged, read_manifest
from ckptd.mirror.remote import PART
from ckptd.mirror.sources import Sources
from ckptd.records import Policy
from ckptd.store import codec

# Requests of one save at a time, each of which holds a part in memory.
_AT_ONCE = 4
# A claim is written again this often, which tells other machines that its upload is alive.
_RENEWAL = SILENCE / 24


def draft_of(notes: Notes, sources: Sources, writer: str, policy: Policy) -> Manifest:
    """A manifest with no keys and no hashes yet."""
    home = sources.home
    files = {
        relative(path, home): Member(source.size, source.stamp[MTIME], source.mode)
        for path, source in sources.files.items()
    }
    links = {
        relative(path, home): relative(target, home)
        for path, target in sources.links.items()
        if within(target, home) and is_confined(relative(target, home))
    }
    # The same for the same files, so that any process can go on with an upload.
    stamps = sorted((path, member.size, member.mtime_ns) for path, member in files.items())
    name = keys.name_for(notes.record.digest, stamps)
    draft = Manifest(
        id=name,
        claim=name,
        writer=writer,
        uploaded=time.time(),
        files=files,
        links=links,
        notes=seen_from(home, notes),
        policy=policy,
    )
    try:
        read_manifest(codec.encoded(keys.under_own_keys(draft)), is_claim=True)
    except Damaged as error:
        raise Unreadable(f"{notes.record.path} cannot be mirrored: {error}") from None
    return draft


class Upload:
    """`mode` is that of the mirror's own files. `on_chunk` may raise, which stops the upload."""

    def __init__(
        self, reader: Reader, sources: Sources, mode: int, on_chunk: Callable[[], None]
    ) -> None:
        self._reader, self._remote, self._home = reader, reader.remote, sources.home
        self._sources, self._mode, self._on_chunk = sources, mode, on_chunk
        self._renewing = threading.Lock()

    def run(self, draft: Manifest, contents: Contents, taken: keys.Taken) -> None:
        resumed = self._resumed(draft, contents)
        self._claim = resumed or self._claimed(self._sharing(draft, contents), taken)
        self._renewed = time.time()
        large = sum(member.size > PART for member in draft.files.values())
        parts = _AT_ONCE if large < 2 else 1

        def send(path: str) -> Member:
            member = self._claim.files[path]
            # An object appears whole or not at all, so one that is there needs only its hash.
            entry = contents.objects.get(key := join(self._home, member.key))
            if (resumed or member.sha256) and entry and entry.size == member.size:
                return replace(member, sha256=member.sha256 or self._hash(path))
            return replace(member, sha256=self._send(path, key, parts))

        paths = sorted(draft.files, key=lambda path: -draft.files[path].size)
        files = dict(sorted(zip(paths, threads.each(send, paths, _AT_ONCE), strict=True)))
        self._renew()
        data = codec.encoded(replace(self._claim, files=files, uploaded=time.time()))
        self._remote.write(key := own_key(self._home, f"{draft.id}.json"), data, self._mode)
        self._reader.remember(key, data)

    def _resumed(self, draft: Manifest, contents: Contents) -> Manifest | None:
        """Take over the claim of an upload that was cut short, or whose objects have been lost."""
        claims = (each for home, each in contents.manifests() if home == self._home)
        if not (old := next((each for each in claims if each.id == draft.id), None)):
            return None
        claim = replace(draft, claim=old.claim, extends=old.extends, files=old.files)
        if any(save.manifest is old for save in contents.saves):
            self._remote.delete([own_key(self._home, f"{draft.id}.json")])
        self._write(claim)
        if draft.writer == old.writer:
            self._remote.drop_parts(claim.keys(self._home))
        return claim

    def _sharing(self, draft: Manifest, contents: Contents) -> Manifest:
        """A save that gained or changed a member keeps the objects of the others."""
        if not (earlier := keys.earlier_manifest(draft, self._home, contents)):
            return draft
        shared = {
            path: replace(member, key=old.key, sha256=old.sha256)
            for path, member in draft.files.items()
            if (old := earlier.files.get(path)) and old.size == member.size
            if old.sha256 == self._hash(path)
        }
        if not shared.keys() >= keys.weights_of(earlier):
            return draft
        return replace(draft, files=draft.files | shared, extends=earlier.id)

    def _claimed(self, draft: Manifest, taken: keys.Taken) -> Manifest:
        claim = keys.under_own_paths(draft, self._home, taken)
        if not claim or not self._wins(claim):
            self._write(claim := keys.under_own_keys(draft))
        # A removal deletes its manifest before it looks for claims, so one sees the other.
        if claim.extends and self._read(f"{claim.extends}.json") is None:
            raise Changed("the objects that it shares have just been pruned")
        return claim

    def _wins(self, claim: Manifest) -> bool:
        try:
            self._write(claim, only_new=True)
        except FileExistsError:
            # A request that was repeated after a lost answer finds its own claim.
            return self._read(f"{claim.claim}.claim") == codec.encoded(claim)
        return True

    def _read(self, name: str) -> bytes | None:
        with suppress(FileNotFoundError):
            return bytes(self._remote.read(own_key(self._home, name), 0, LARGEST))
        return None

    def _write(self, claim: Manifest, *, only_new: bool = False) -> None:
        key = own_key(self._home, f"{claim.claim}.claim")
        self._remote.write(key, codec.encoded(claim), self._mode, only_new=only_new)

    def _renew(self) -> None:
        with self._renewing:
            silent = time.time() - self._renewed
            if silent > SILENCE / 2:
                raise MirrorError("an upload stood still so long that its files may be gone")
            if silent > _RENEWAL:
                self._renewed = time.time()
                self._write(self._claim)

    def _hash(self, path: str) -> str:
        digest = hashlib.sha256()
        for chunk in self._sources.files[join(self._home, path)].chunks():
            self._on_chunk()
            digest.update(chunk)
        return digest.hexdigest()

    def _send(self, path: str, key: str, parts: int) -> str:
        source, digest = self._sources.files[join(self._home, path)], hashlib.sha256()

        def chunks() -> Iterator[bytes]:
            for chunk in source.chunks():
                self._on_chunk()
                self._renew()
                digest.update(chunk)
                yield chunk

        if source.size > PART:
            self._remote.stream(key, chunks(), source.size, source.mode, parts)
        else:
            self._remote.write(key, b"".join(chunks()), source.mode)
        return digest.hexdigest()
