"""The mirror's trash, and clearing away what was cut short. Only named objects are deleted."""

from collections.abc import Sequence

from ckptd.filesystem.durable import TEMP_SUFFIX
from ckptd.filesystem.paths import basename, parent
from ckptd.mirror import threads
from ckptd.mirror.contents import Contents, RemoteSave, Unfinished
from ckptd.mirror.decisions import SILENCE
from ckptd.mirror.manifest import own_key
from ckptd.mirror.remote import FOLDER, Remote
from ckptd.store import codec

# No write of one of the mirror's own small files takes this many seconds.
_LONGEST_WRITE = 600


def trash(remote: Remote, saves: Sequence[RemoteSave], now: float, term: float, mode: int) -> None:
    """The objects stay where they are."""
    keys = [save.key(f"pruned-{int(now)}-{int(term)}") for save in saves]
    threads.each(lambda key: remote.write(key, b"", mode), keys)


def withdraw(remote: Remote, saves: Sequence[RemoteSave], contents: Contents, mode: int) -> None:
    """Delete manifests. That leaves their claims unfinished, for `clear` to find."""
    for save in saves:
        if (key := own_key(save.home, f"{save.manifest.claim}.claim")) not in contents.objects:
            remote.write(key, codec.encoded(save.manifest), mode)
    remote.delete([save.key("json") for save in saves])


def clear(remote: Remote, claims: Sequence[Unfinished], contents: Contents) -> None:
    """Delete these claims' objects, but for those that another manifest or claim names too."""
    if not claims:
        return
    leaving = {(each.home, each.claim.claim) for each in claims}
    needed = {key for name, key in contents.named() if name not in leaving}
    # A save can have two claims, after a race. Its notes go only with its manifest.
    finished = {(save.home, save.manifest.id) for save in contents.saves}
    keys = []
    for home, claim, _, pruned in claims:
        named = [key for key in claim.keys(home) if key not in needed]
        if not pruned:
            remote.drop_parts(named)
        keys += named
        if (home, claim.id) not in finished:
            keys += [own_key(home, f"{claim.id}.{suffix}") for suffix in ("notes", "pinned")]
    remote.delete([key for key in dict.fromkeys(keys) if key in contents.objects])
    remote.delete([own_key(each.home, f"{each.claim.claim}.claim") for each in claims])
    remote.delete([mark.key for each in claims for mark in each.pruned])


def clear_strays(remote: Remote, contents: Contents, now: float) -> None:
    """Delete the small files of the mirror's own that a kill has left with no save to belong to."""
    ids = {own_key(home, manifest.id) for home, manifest in contents.manifests()}
    ids |= {key.removesuffix(".json") for key in contents.unreadable}

    def is_stray(key: str, modified: float) -> bool:
        owner, _, suffix = key.rpartition(".")
        if key.endswith(TEMP_SUFFIX):
            return now - modified > _LONGEST_WRITE
        if owner in ids:
            return False
        # A listing takes time, and may miss the manifest of a save that has just been pinned.
        return suffix.startswith("pruned-") or (
            suffix in ("notes", "pinned") and now - modified > SILENCE
        )

    remote.delete(
        [
            key
            for key, entry in contents.objects.items()
            if basename(parent(key)) == FOLDER and is_stray(key, entry.modified)
        ]
    )
