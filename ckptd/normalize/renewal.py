"""A normalized dict from before shards were joined, made again from the `original` in it."""

from typing import Any

from ckptd.errors import BadCheckpoint
from ckptd.formats.content import limits
from ckptd.normalize import layout
from ckptd.normalize.gathering import find_parts
from ckptd.normalize.shards import Hints

_KEPT = ("step", "epoch", "metrics", "config", "original")


def renewed(copy: dict[str, Any], model_key: str | None) -> dict[str, Any] | None:
    """None if it would have the same model and average, or its shards cannot be joined."""
    source = copy["source"]
    if "joined" in source or "formats" not in source:
        return None
    chosen = next((key for key, each in copy["models"].items() if each is copy["model"]), None)
    try:
        with limits.parsing("its `source`"):
            alone = len(source["formats"]) + len(source["omitted"]) == 1
            original = copy["original"]
            members = dict.fromkeys(source["formats"], original) if alone else original
            hints = Hints(classes=source["inert"], metadata=source["metadata"], alone=alone)
            parts = find_parts(members, chosen or model_key, hints)
    except BadCheckpoint:
        return None
    kept = {key: copy[key] for key in _KEPT}
    fresh = layout.normalized(parts, **kept, source=source | layout.changes(parts))
    is_better = any(
        fresh[key] and list(fresh[key]) != list(copy[key] or ()) for key in ("model", "ema")
    )
    gained = source["partial"] and fresh["source"]["joined"] and not copy["model"]
    return fresh if is_better or gained else None
