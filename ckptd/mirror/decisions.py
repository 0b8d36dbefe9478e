"""What goes up and what is pruned there, both by the plan that prunes the tree. Pure."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from ckptd.filesystem.paths import join
from ckptd.mirror import history
from ckptd.mirror.contents import RemoteSave
from ckptd.mirror.local import Local, Writer
from ckptd.records import Mirrored, Pointer, Policy, Record, by_series
from ckptd.retention.plan import Pointers, plan
from ckptd.retention.reasons import Plan, Why, has_reason
from ckptd.retention.scores import is_waiting

# A machine that has uploaded nothing for this long is taken to be gone.
SILENCE = 86400.0


class Decision(NamedTuple):
    """`twins` has the mirrored save of each local record, and `uploads` begins with the next.

    `lasting` are the ids of the uploads that later saves will not make needless. `revived` are in
    the mirror's trash and wanted again.
    """

    twins: dict[str, RemoteSave]
    uploads: list[Record]
    lasting: set[str]
    revived: list[RemoteSave]
    doomed: list[RemoteSave]


def reasons_for(
    records: Sequence[Record], policy: Policy, pointers: Sequence[Pointer], now: float
) -> Plan:
    """The best of each evaluator version stays, as what is only there cannot be scored again."""
    versions = {record.score.evaluator for record in records if record.score and record.is_there}
    reasons: Plan = {}
    for version in [policy.evaluator, *sorted(versions - {policy.evaluator})]:
        each = replace(policy, evaluator=version, evaluating=False)
        for key, found in plan(records, each, Pointers(pointers), now).items():
            reasons[key] = list(dict.fromkeys([*reasons.get(key, ()), *found]))
    return reasons


def decide(saves: Sequence[RemoteSave], local: Local, writer: Writer, now: float) -> Decision:
    records, policy = local.records, local.policy
    saves = history.under_local_names(saves, records)
    twins = history.twins(saves, records)
    pointers = [*local.pointers, *history.pointers_of(saves)]
    good = [record for record in records if record.is_good and record.place == "present"]
    absent = [r for r in good if r.id not in twins or not twins[r.id].is_there]
    # The saves of another machine that is still saving are neither counted nor pruned here.
    recent = max(writer.since, now - SILENCE)
    rivals = {s.manifest.writer for s in saves if s.manifest.uploaded > recent} - {writer.id}
    shared = {save.id for save in twins.values()}
    ours = [save for save in saves if save.manifest.writer not in rivals or save.id in shared]

    def planned(saves: Sequence[RemoteSave], coming: Sequence[Record] = ()) -> Plan:
        """Saves that are not there fill no rule, but their scores show which way is better."""
        ids = {record.id for record in coming}
        replaced = {twins[key].id for key in ids if key in twins}
        entries = history.written([save for save in saves if save.id not in replaced])
        entries += [
            history.written_here(writer.id, record, counts=record.id in ids)
            for record in records
            if record.id in ids or (record.status == "ok" and record.id not in twins)
        ]
        return reasons_for(history.history(entries), policy, pointers, now)

    wanted = planned(ours, absent) if absent else {}
    sent = {r.id for r in absent if r.mirrored and r.mirrored.state != "skipped"}
    # What another machine has pruned is not sent again, or the two would take turns for ever.
    unwanted = sent - planned(saves, absent).keys() if sent and rivals else set()
    absent = [record for record in absent if record.id in wanted and record.id not in unwanted]
    uploads = [r for r in absent if r.id not in twins or twins[r.id].fault]
    lasting = {r.id for r in uploads if has_reason(r, wanted, Why.BEST, Why.PINNED)}
    revived = [twins[r.id] for r in absent if r.id in twins and not twins[r.id].fault]
    revived += [save for save in saves if save.pruned and save.record.pinned]

    doomed = []
    if policy.settings.prunes and good and saves:
        kept = {*planned(ours), *(planned(saves) if rivals else ())}
        kept |= {twins[r.id].id for r in records if r.id in twins and _awaits_score(r, policy)}
        active = {record.series_key for record in good}
        superseded = history.superseded_ids(saves) | history.misread_ids(saves, twins)
        kept -= superseded
        doomed = [
            save
            for save in saves
            if save.record.series_key in active or save.id in superseded
            if save.manifest.writer not in rivals
            if not (save.id in kept or save.pruned or save.record.pinned)
        ]
    return Decision(twins, _most_needed_first(uploads, wanted, lasting), lasting, revived, doomed)


def _awaits_score(record: Record, policy: Policy) -> bool:
    return is_waiting(record, policy) or bool(record.report and record.report.waits_until)


def _most_needed_first(
    uploads: Sequence[Record], reasons: Plan, lasting: Collection[str]
) -> list[Record]:
    """Each series' latest, then the best and the pinned, then the rest from newest to oldest."""
    depth = {
        record.id: index
        for series in by_series(uploads).values()
        for index, record in enumerate(reversed(series))
    }
    return sorted(
        uploads,
        key=lambda r: (
            not has_reason(r, reasons, Why.LATEST),
            r.id not in lasting,
            depth[r.id],
            r.save.secondary,
            -r.save.mtime,
        ),
    )


def new_marks(url: str, local: Local, decision: Decision) -> dict[str, Mirrored | None]:
    """What the local records must be told of the mirror, by their ids."""
    waiting = {record.id for record in decision.uploads}

    def mark(record: Record) -> Mirrored | None:
        save, before = decision.twins.get(record.id), record.mirrored
        home = join(url, history.directory_of(record))
        if record.id in waiting:
            return None
        if save and save.is_there:
            had_pin = record.pinned or (before is not None and before.pinned)
            return Mirrored(home, "there", had_pin and save.record.pinned)
        if save or (before and before.state != "skipped"):
            return Mirrored(home, "pruned")
        if record.place != "present":
            return before
        return None if _awaits_score(record, local.policy) else Mirrored(home, "skipped")

    marks = ((record, mark(record)) for record in local.records if record.status == "ok")
    return {record.id: new for record, new in marks if new != record.mirrored}
