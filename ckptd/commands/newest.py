"""Which series has the newest weights, and which the save to resume from. Pure, and light."""

from collections.abc import Sequence
from typing import Any

from ckptd.discovery.scan import BURST
from ckptd.filesystem.paths import within

Entry = dict[str, Any]

_WHY_NOT = {
    "average": "is an average",
    "export": "is an export",
    "duplicate": "is a copy",
    "converted": "was written by ckptd",
    "tensors": "holds no network",
}
# A validation pass may lie between two files of one position.
_SAME_POSITION = 1800.0


def newest_weights(entries: Sequence[Entry]) -> Entry:
    """The newest that the training itself wrote, or failing that the newest of any."""
    networks = [entry for entry in entries if entry["role"] not in ("converted", "tensors")]
    trainings = [entry for entry in networks if entry["role"] in (None, "variant")]
    in_time = sorted(networks or entries, key=_recency, reverse=True)
    own = (each for each in in_time if not any(_gives_way(each, other) for other in trainings))
    chosen = next(own, in_time[0])
    for entry in reversed(in_time):
        if _overtakes(entry, chosen):
            chosen = entry
    return chosen


def to_resume_from(newest: Entry, entries: Sequence[Entry], resumable: Sequence[Entry]) -> Entry:
    """The latest save with training state in the run that has the `newest` weights."""
    found = [e for e in resumable if e["role"] != "converted" and _belongs(newest, e)]
    if not found and _is_export(newest):
        found = [e for e in entries if e["numbered"] and not e["role"] and _belongs(newest, e)]
    return newest_weights(found) if found else newest


def passed_over(chosen: Entry, entries: Sequence[Entry]) -> str | None:
    """A note on the newest of the run's files that were written after the chosen one."""
    newer = [
        entry
        for entry in entries
        if entry["checkpoint"]["saved"] > chosen["checkpoint"]["saved"]
        and _belongs(entry, chosen)
        and not _is_twin(entry, chosen)
        and not _overtakes(chosen, entry)
        and (entry["role"] != "variant" or not _gives_way(entry, chosen))
    ]
    if not newer:
        return None
    entry = max(newer, key=lambda each: each["checkpoint"]["saved"])
    is_copy = entry["first_written"] < entry["checkpoint"]["saved"] and entry["resumable"]
    otherwise = "has no training state" if chosen["resumable"] else _WHY_NOT["export"]
    otherwise = "is at a lower position" if entry["resumable"] else otherwise
    why = _WHY_NOT.get("duplicate" if is_copy else entry["role"], otherwise)
    path = entry["checkpoint"]["files"][0] if _is_bundle(entry) else entry["checkpoint"]["original"]
    return f"{path} is newer, but it {why}"


def _recency(entry: Entry) -> tuple[float, bool, bool, str]:
    """A copy is as old as its content. Of two twins, the numbered one is safer to resume from."""
    original = entry["checkpoint"]["original"]
    return entry["first_written"], not entry["role"], entry["numbered"], original


def _is_bundle(entry: Entry) -> bool:
    """Whether it is the files of a model that lie directly in a directory."""
    return bool(entry["checkpoint"]["original"] == entry["checkpoint"]["run"])


def _is_export(entry: Entry) -> bool:
    """Whether it is a model with its config and no position, as `save_pretrained` writes one."""
    has_config = any(path.endswith("config.json") for path in entry["checkpoint"]["files"])
    return _is_bundle(entry) or (has_config and not _has_position(entry))


def _has_position(entry: Entry) -> bool:
    checkpoint = entry["checkpoint"]
    return entry["numbered"] or checkpoint["step"] is not None or checkpoint["epoch"] is not None


def _is_twin(one: Entry, other: Entry) -> bool:
    return one["digest"] is not None and one["digest"] == other["digest"]


def _belongs(entry: Entry, training: Entry) -> bool:
    """Whether it comes from the same run, though it may lie in a directory above or below."""
    run, same_network = entry["checkpoint"]["run"], entry["network"] == training["network"]
    if run == training["checkpoint"]["run"]:
        return True
    if entry["home"] in (training["home"], training["family"]):
        return same_network or not entry["numbered"]
    if _has_position(entry) or entry["resumable"] or entry["role"] == "variant":
        return False
    is_below = training["numbered"] and within(run, training["family"])
    return is_below or (same_network and within(training["family"], run))


def _is_set_aside(entry: Entry, training: Entry) -> bool:
    """Whether it is a copy of one of that training's earlier saves, in another directory.

    A whole series of the same content elsewhere is rather a repeat with the same seed.
    """
    run, content = entry["checkpoint"]["run"], entry.get("content")
    if not content or run == training["checkpoint"]["run"] or _is_twin(entry, training):
        return False
    is_apart = entry.get("earlier") and not within(run, training["home"])
    return not is_apart and bool(content.startswith(tuple(training.get("earlier", "").split())))


def _gives_way(entry: Entry, training: Entry) -> bool:
    """Whether it is only a by-product of that training, however recently it was written."""
    if _is_set_aside(entry, training):
        return True
    if entry is training or not _belongs(entry, training):
        return False
    if entry["role"] == "variant" and training["role"]:
        return False
    if entry["role"]:
        # A name only suggests, and SWA or a backup may well be how the training goes on.
        may_go_on = entry["resumable"] or entry["role"] in ("variant", "duplicate")
        return not (may_go_on and _is_further(entry, training))
    # Another network in a directory of its own, such as a pipeline's text encoder.
    is_apart = _is_bundle(entry) or entry["checkpoint"]["run"] != training["checkpoint"]["run"]
    is_bare = not (entry["resumable"] or _has_position(entry))
    is_trained = training["resumable"] or training["numbered"]
    return is_apart and is_bare and is_trained and entry["network"] != training["network"]


def _is_further(entry: Entry, other: Entry) -> bool:
    """By the counters if both have one, else by a time that is too long for one save."""
    apart = entry["first_written"] - other["first_written"]
    is_later = bool(apart > _SAME_POSITION)
    if is_later and entry["network"] != other["network"]:
        return True  # Another experiment, whose counters say nothing of this one's.
    lead = _lead(entry, other, loosely=apart < BURST)
    return is_later and entry["role"] == "variant" if lead is None else lead > 0


def _lead(entry: Entry, other: Entry, *, loosely: bool) -> int | None:
    """How far ahead its counter is. An epoch in a name and one inside often differ by one."""
    for field in ("step", "epoch"):
        mine, theirs = entry["checkpoint"][field], other["checkpoint"][field]
        if mine is not None and theirs is not None:
            slack = loosely and field == "epoch" and entry["numbered"] != other["numbered"]
            return 0 if slack and abs(mine - theirs) == 1 else int(mine - theirs)
    return None


def _overtakes(entry: Entry, newest: Entry) -> bool:
    """A numbered twin is safer to resume from, and positions beat times that mean nothing."""
    one, other = entry["checkpoint"], newest["checkpoint"]
    if one["run"] != other["run"] or entry["role"] not in (None, "variant"):
        return False
    if _is_twin(entry, newest):
        return bool(entry["numbered"] and not newest["numbered"] and not entry["role"])
    together = (
        entry["first_sight"] and newest["first_sight"] and other["saved"] - one["saved"] < BURST
    )
    # Two numbered series may be two experiments, whose positions cannot be compared.
    if not together or entry["network"] != newest["network"]:
        return False
    is_comparable = not (entry["numbered"] and newest["numbered"])
    return is_comparable and (_lead(entry, newest, loosely=True) or 0) > 0
