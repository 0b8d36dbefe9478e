"""The settings in which runs differ."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from functools import lru_cache

from ckptd.findings import Config
from ckptd.normalize.metric_names import words as _table
from ckptd.normalize.words import tokens
from ckptd.sweeps.summaries import Summary

_OF_THE_RUN = _table("""
    output outputs out save log logs logging logger ckpt checkpoint checkpoints work result results
    exp experiment run job trial wandb cache resume tensorboard tb default hub master snapshot""")
_LABELS = _table("dir directory path folder root name id file prefix from tag url addr port model")
_PLACES = _table("""
    logdir outdir workdir savedir dirpath timestamp datetime hostname host pid uuid rank cwd
    time date created started name id version output out resume comment notes run exp experiment""")
_TIMESTAMP = re.compile(r"20\d\d[-_]?[01]\d[-_]?[0-3]\d|[A-Z][a-z]{2}[0-3]\d_[0-2]\d-[0-5]\d")


def differing(groups: Iterable[Sequence[Summary]]) -> dict[str, Config]:
    """Each run's settings that another run has otherwise, or that one of its siblings lacks."""
    own = [{s.run: _without_labels(s.run, s.setup.config or {}) for s in group} for group in groups]
    values = {item for group in own for config in group.values() for item in config.items()}
    keys = {key for key, count in Counter(key for key, _ in values).items() if count > 1}
    for group in own:
        configs = [config for config in group.values() if config]
        counts = Counter(key for config in configs for key in config)
        keys.update(key for key, count in counts.items() if count < len(configs))
    return {
        run: {key: value for key, value in config.items() if key in keys}
        for group in own
        for run, config in group.items()
    }


def _without_labels(run: str, config: Config) -> Config:
    name = run.rpartition("/")[2]
    return {
        key: value
        for key, value in config.items()
        if not _only_names_the_run(key)
        and not (type(value) is str and _is_of_this_run(value, name))
    }


@lru_cache(maxsize=8192)
def _only_names_the_run(key: str) -> bool:
    section, _, last = key.rpartition(".")
    names, whole = tokens(last), tokens(key)
    if names & {"timestamp", "hostname"} or names in ({"start", "time"}, {"local", "rank"}):
        return True
    if not section and names <= _PLACES | {"at"} and names != {"rank"}:
        return bool(names)
    is_label = bool(names & (_LABELS - {"model"})) and names <= _LABELS | _OF_THE_RUN
    return is_label and bool(whole & _OF_THE_RUN)


def _is_of_this_run(value: str, name: str) -> bool:
    return ("/" in value and name in value.split("/")[1:]) or bool(_TIMESTAMP.search(value))
