"""What a scope's records come to: the answers that queries choose from."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

from ckptd.discovery.attempts import in_order_of_time
from ckptd.discovery.identities import homes
from ckptd.discovery.roles import home_of
from ckptd.discovery.scopes import family
from ckptd.records import COPY_VERSION, Policy, Problem, Record, by_series
from ckptd.retention.best import best_of
from ckptd.retention.mirroring import is_mirrored
from ckptd.retention.reasons import Plan
from ckptd.retention.rollback import Rollback, is_undone
from ckptd.retention.scores import is_waiting, recorded, scores

_MOST_DIGESTS, _SHORT_DIGEST = 50, 8


def described(record: Record, policy: Policy, reasons: Plan) -> dict[str, Any]:
    """A checkpoint as `--json` shows it, but with paths that are still relative."""
    save = record.save
    failure = record.score.error if record.score and is_waiting(record, policy) else None
    return {
        "run": save.run,
        "series": save.series,
        "step": save.step,
        "epoch": save.epoch,
        "files": list(save.files),
        "path": record.copy.path if record.copy else None,
        "status": record.status if record.is_there else record.place,
        "problem": record.problem,
        "metrics": _strict(recorded(record) | scores(record, policy)),
        "keep": [reason.text for reason in reasons.get(record.id, ())],
        "original": save.original,
        "overwritten": record.place == "replaced",
        "attempt": record.attempt,
        "pinned": record.pinned,
        "recorded": _strict(recorded(record)),
        "warnings": [
            *record.warnings,
            *([f"evaluation failed: {failure}"] if failure else []),
            *(
                [f"it keeps its optimizer state: {record.unslimmable}"]
                if record.unslimmable
                else []
            ),
        ],
        "size": save.size,
        "saved": save.mtime,
        "norm": record.norm if record.norm is not None and math.isfinite(record.norm) else None,
        "mirrored": is_mirrored(record, policy),
        "slimmed": record.is_slim,
    }


def _strict(metrics: dict[str, float]) -> dict[str, float | None]:
    return {name: value if math.isfinite(value) else None for name, value in metrics.items()}


def _candidate(record: Record) -> bool:
    """An unchecked one is a candidate, so that a query knows which to check."""
    return record.is_good or (record.status == "unchecked" and record.place == "present")


def _zeroed(records: Sequence[Record]) -> set[str]:
    """Saves of nothing but zeros, as after a power cut, whose run has others of that network."""
    real = {(r.save.run, r.save.network) for r in records if r.norm != 0 and _candidate(r)}
    return {r.id for r in records if r.norm == 0 and (r.save.run, r.save.network) in real}


def answers_of(
    scope: str,
    records: Sequence[Record],
    policy: Policy,
    reasons: Plan,
    problems: Sequence[Problem] = (),
    rollbacks: Mapping[str, Rollback] = {},
) -> list[dict[str, Any]]:
    """One answer for each series: its latest, its best, and what is wrong with its newest."""

    def entry(record: Record) -> dict[str, Any]:
        return {
            "scope": scope,
            "id": record.id,
            "numbered": bool(record.save.position),
            "role": record.save.role,
            "resumable": record.save.resumable,
            "first_written": record.save.first_written or record.save.mtime,
            "family": family(record.save.run),
            "home": home_of(record.save.run),
            "first_sight": record.first_sight,
            "network": record.save.network,
            "digest": record.digest or record.save.digest,
            "content": _content(record),
            "in_place": record.place == "present",
            "copy_size": record.copy.size if record.copy else None,
            "copy_is_current": bool(record.copy and record.copy.version >= COPY_VERSION),
            "checkpoint": described(record, policy, reasons),
        }

    answers: list[dict[str, Any]] = [
        {"run": problem.path, "series": "", "broken": problem.message}
        for problem in problems
        if problem.kind == "problem" or problem.is_unread
    ]
    living = homes(record for record in records if record.place == "present")
    zeroed = _zeroed(records)
    for (run, name, _), series in by_series(records).items():
        answer: dict[str, Any] = {"run": run, "series": name}
        present = [record for record in series if record.place == "present"]
        answer["present"] = len(present)
        if present and not _candidate(present[-1]):
            answer["broken"] = f"{present[-1].path} is {present[-1].status}: {present[-1].problem}"
        elif present and is_undone(present[-1], rollbacks):
            answer["broken"] = f"{present[-1].path} is later than the save that was rolled back to"
        elif present and present[-1].id in zeroed:
            answer["broken"] = f"the weights of {present[-1].path} are all zero"
        candidates = (r for r in series if _candidate(r) and r.id not in zeroed)
        if good := [r for r in candidates if not is_undone(r, rollbacks)]:
            answer |= {key: entry(record) for key, record in _newest(good).items()}
            answer["latest"]["earlier"] = _digests(series, good[-1])
            if any(record.place != "present" for record in _newest(good).values()):
                in_place = _newest([record for record in good if record.place == "present"])
                answer["in_place"] = {key: entry(record) for key, record in in_place.items()}
            if rival := _rival(good):
                tense = "may have been" if good[-1].save.stamped else "was"
                answer["note"] = f"{rival.path} {tense} written later, at a lower position"
        # What is left of a deleted run is no answer.
        if family(run) in living and (best := best_of(series, policy, reasons)):
            answer |= {"best": entry(best.record), **best.facts}
        answers.append(answer)
    return answers


def _content(record: Record) -> str | None:
    """What the headers give comes first, since an earlier save may not have been checked."""
    return record.save.fingerprint or record.save.digest or record.digest


def _digests(series: list[Record], latest: Record) -> str:
    """Of the saves before the latest, by which a copy of one in another scope is known."""
    found = (_content(record) for record in series if record.order < latest.order)
    return " ".join([digest[:_SHORT_DIGEST] for digest in found if digest][-_MOST_DIGESTS:])


def _newest(good: list[Record]) -> dict[str, Record]:
    """The latest, and if that has no training state the last one that has."""
    resumable = [record for record in good if record.save.resumable]
    if resumable and resumable[-1] is not good[-1]:
        return {"latest": good[-1], "resumable": resumable[-1]}
    return {"latest": good[-1]} if good else {}


def _rival(good: list[Record]) -> Record | None:
    """The other candidate for latest, where times contradicted positions at first sight."""
    if not good[-1].first_sight or not good[-1].save.position:
        return None
    newest = in_order_of_time([record for record in good if record.first_sight])[-1]
    return None if newest is good[-1] else newest
