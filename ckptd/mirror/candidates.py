"""A mirror's saves, alone or beside the local ones, as records that a query can choose from."""

from collections.abc import Mapping, Sequence

from msgspec.structs import replace

from ckptd.discovery.scopes import family
from ckptd.mirror import history
from ckptd.mirror.contents import RemoteSave
from ckptd.records import Mirrored, Policy, Record
from ckptd.retention.rollback import Rollback


def last_policy(saves: Sequence[RemoteSave]) -> Policy:
    """That of the machine which uploaded last."""
    last = max((save.manifest for save in saves), key=lambda each: each.uploaded, default=None)
    return last.policy if last else Policy()


def as_listed(url: str, saves: Sequence[RemoteSave]) -> list[Record]:
    records = history.history(history.written(saves))
    return [replace(r, mirrored=Mirrored(url, "there")) if r.is_good else r for r in records]


def beside(
    saves: Sequence[RemoteSave],
    local: Sequence[Record],
    writer: str,
    rollbacks: Mapping[str, Rollback],
    *,
    resuming: bool,
) -> list[Record]:
    """One history of both. A save that is in both places goes by the mirror's id."""
    saves = history.under_local_names(saves, local)
    twins = history.twins([save for save in saves if save.is_there], local)
    here = {twins[r.id].id for r in local if r.id in twins and r.is_there}
    pruned = {twins[r.id].id for r in local if r.id in twins and r.place == "pruned"}

    def is_undone(save: RemoteSave) -> bool:
        """Copied files have their times in any order, so what was pruned here counts as later."""
        last, saved = rollbacks.get(family(save.record.save.run)), save.record.save.mtime
        if not last or save.id in here or min(saved, save.manifest.uploaded) > last.at:
            return False
        return saved > last.to or (resuming and save.id in pruned)

    unwanted = {save.id for save in saves if is_undone(save)}
    scores = {twins[r.id].id: r.score for r in local if r.id in twins and r.score}
    entries = [
        (uploader, replace(record, score=scores.get(record.id, record.score)))
        for uploader, record in history.written(saves)
        if record.id not in unwanted
    ]
    for record in (r for r in local if r.id not in twins and r.status in ("ok", "unchecked")):
        counts = record.is_usable and (record.is_there or not resuming)
        is_new = record.status == "unchecked" and record.place == "present"
        entries.append(history.written_here(writer, record, counts=counts or is_new))
    return history.history(entries)
