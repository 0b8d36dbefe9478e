"""Which roots to watch and how: the command line over a root's table over the top level."""

import os
from collections.abc import Iterable, Mapping, Sequence
from itertools import pairwise, permutations
from pathlib import Path
from typing import Any

from ckptd.config import config_file
from ckptd.config.config_file import ConfigFile
from ckptd.config.setting_table import ALTERNATIVES
from ckptd.config.settings import Settings
from ckptd.errors import ConfigError, UsageError
from ckptd.filesystem.paths import within
from ckptd.journal import say


def roots(
    directories: Sequence[Path], config: Path | None, given: dict[str, Any]
) -> dict[Path, Settings]:
    """The settings of each resolved root: `directories`, or else all that the config lists."""
    file = config or config_file.default_path()
    found = config_file.read(file) if config or os.path.lexists(file) else ConfigFile()
    if problem := overlap(found.roots):
        raise ConfigError(f"{file}: {problem}")
    chosen = [Path(os.path.realpath(directory)) for directory in directories] or list(found.roots)
    if not chosen and config:
        raise ConfigError(f'{file} lists no directory; add a [[root]] heading and path = "DIR"')
    if not chosen:
        raise UsageError(f"name a directory to watch, or list one as a [[root]] in {file}")
    if problem := overlap(chosen):
        raise UsageError(problem)
    settings = {}
    for root in chosen:
        defaults = found.defaults
        if not config and root not in found.roots:
            defaults = _without_keep_rules(defaults, root, file)
        settings[root] = Settings(**layered(defaults, found.roots.get(root, {}), given))
    if problem := _mirror_clash(settings):
        raise UsageError(problem) if "mirror" in given else ConfigError(f"{file}: {problem}")
    return settings


def _mirror_clash(settings: Mapping[Path, Settings]) -> str | None:
    urls = {root: each.mirror for root, each in settings.items() if each.mirror}
    for (one, url), (other, theirs) in permutations(urls.items(), 2):
        if within(url, theirs):
            return f"{one} and {other} would share the mirror {theirs}; give each its own"
    for url in (url for url in urls.values() if "://" not in url):
        for root in settings:
            if overlap([root, Path(os.path.realpath(url))]):
                return f"the mirror {url} overlaps {root}; choose a place outside it"
    return None


def layered(*layers: Mapping[str, Any]) -> dict[str, Any]:
    """Later layers win, also over the alternative to a setting that they give."""
    merged: dict[str, Any] = {}
    for layer in layers:
        overruled = {name for pair in ALTERNATIVES if layer.keys() & pair for name in pair}
        merged = {name: merged[name] for name in merged if name not in overruled} | dict(layer)
    return merged


def _without_keep_rules(defaults: dict[str, Any], root: Path, file: Path) -> dict[str, Any]:
    """A file that the user did not name must not prune a directory that it does not name.

    Nor does it mirror one, whose runs would mix with those of the listed root.
    """
    harmless = {
        key: value
        for key, value in defaults.items()
        if not Settings(**{key: value}).changes_files and not key.startswith("mirror")
    }
    if harmless != defaults:
        notice = f"{file} does not list {root}, so its keep rules and mirror do not apply there"
        say(notice)
    return harmless


def overlap(directories: Iterable[Path]) -> str | None:
    """Why these resolved directories cannot all be roots, if they cannot."""
    for outer, inner in pairwise(sorted(directories, key=lambda path: path.parts)):
        if inner == outer:
            return f"{outer} is given twice; name it once"
        if inner.is_relative_to(outer):
            return f"{inner} is inside {outer}; watch only one of them"
    return None
