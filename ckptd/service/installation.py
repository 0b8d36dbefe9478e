"""Writing and removing the service's config and unit."""

import os
import shutil
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from ckptd.config import config_file
from ckptd.config import layers as config
from ckptd.config.settings import Settings
from ckptd.errors import CkptdError, UsageError
from ckptd.reporting.alerts import Alerts
from ckptd.service import generated, rendering, systemctl


def config_path() -> Path:
    """A file apart from config.toml, which is the user's to write."""
    return config_file.default_path().with_name("service.toml")


def unit_path() -> Path:
    return config_file.config_home() / "systemd" / "user" / systemctl.UNIT


def add_roots(directories: Sequence[Path], given: Mapping[str, Any]) -> Path:
    """Put the directories in the service's config, beside those that it has already."""
    file = config_path()
    if generated.is_hand_made(file):
        raise CkptdError(
            f"{file} has your own edits; add the [[root]] there, "
            f"then run `ckptd service install --config {file}`"
        )
    added = {Path(os.path.realpath(directory)): _anchored(given) for directory in directories}
    for root, values in added.items():
        _check(root, Settings(**values))
    roots = (config_file.read(file).roots if file.exists() else {}) | added
    if overlap := config.overlap(roots):
        raise UsageError(overlap)
    generated.write(file, rendering.config(roots), 0o600)  # Alert URLs hold secrets.
    return file


def check_config(file: Path) -> None:
    for root, settings in config.roots([], file, {}).items():
        _check(root, settings)


def refuse_hand_made_unit() -> None:
    if generated.is_hand_made(unit_path()):
        raise CkptdError(
            f"{unit_path()} is not as ckptd wrote it; remove it, "
            "and keep your changes with `systemctl --user edit ckptd`"
        )


def start_unit(file: Path) -> None:
    # The shell's PATH, so that the service finds the same sbatch and the same tools.
    search_path = os.pathsep.join(d for d in os.get_exec_path() if d[:1] == "/" and d.isprintable())
    generated.write(unit_path(), rendering.unit(_watch(file), search_path), 0o644)
    systemctl.start()


def cron_line(file: Path) -> str:
    return rendering.cron_line([*_watch(file), "--once"])


def uninstall() -> dict[Path, bool]:
    """Stop the service. For each of its files, whether it was removed or left as the user's."""
    stops = os.path.lexists(unit_path()) and systemctl.is_available()
    if stops:
        systemctl.stop()
    present = filter(os.path.lexists, (unit_path(), config_path()))
    removed = {path: not generated.is_hand_made(path) for path in present}
    for path in filter(removed.get, removed):
        path.unlink()
    if stops:
        systemctl.reload_units()
    return removed


def _watch(file: Path) -> list[str]:
    # -P: the working directory may be a watched tree, from which nothing is ever imported.
    return [sys.executable, "-P", "-m", "ckptd", "watch", "--config", str(file.absolute())]


def _anchored(given: Mapping[str, Any]) -> dict[str, Any]:
    """Programs and the files that they are given by full path: the service starts elsewhere."""
    values = dict(given)
    if "eval_python" in values:
        values["eval_python"] = _located(values["eval_python"])
    for field in values.keys() & {"eval_command", "on_event"}:
        program, *arguments = values[field]
        files = (str(Path(word).absolute()) if os.path.isfile(word) else word for word in arguments)
        values[field] = (_located(program), *files)
    return values


def _located(program: str) -> str:
    found = shutil.which(program)
    if found is None:
        raise UsageError(f"{program} is not a program; check its path and its x bit")
    return str(Path(found).absolute())


def _check(root: Path, settings: Settings) -> None:
    """Fail here, where someone is looking, rather than in the journal."""
    if not root.is_dir():
        raise UsageError(f"{root} is not a directory; create it first")
    if settings.eval and not os.path.isfile(settings.eval):
        raise UsageError(f"the evaluator {settings.eval} is not a file")
    Alerts(settings).close(0)
