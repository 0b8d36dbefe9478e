"""Talking to the user's own systemd."""

import os
import subprocess

from ckptd.errors import CkptdError

UNIT = "ckptd.service"
_PATIENCE_SECONDS = 120


def is_available() -> bool:
    return _answer("systemctl", "--user", "show", "--property=Version") is not None


def lingers() -> bool:
    """Whether the user's services go on after logout."""
    return _answer("loginctl", "show-user", str(os.getuid()), "--property=Linger") == "Linger=yes"


def start() -> None:
    """Start the unit, now and at each login, and return once the daemon is ready."""
    reload_units()
    _systemctl("enable", UNIT)
    _systemctl("restart", UNIT)


def stop() -> None:
    _systemctl("disable", "--now", UNIT)


def reload_units() -> None:
    _systemctl("daemon-reload")


def _systemctl(*arguments: str) -> None:
    argv = ("systemctl", "--user", *arguments)
    try:
        _run(*argv)
    except subprocess.SubprocessError as error:
        said = getattr(error, "stderr", None) or "it did not answer"
        raise CkptdError(
            f"`{' '.join(argv)}` failed: {str(said).splitlines()[0].rstrip('.')}; "
            "see `journalctl --user -u ckptd`"
        ) from None


def _answer(*argv: str) -> str | None:
    try:
        return _run(*argv)
    except (OSError, subprocess.SubprocessError):
        return None


def _run(*argv: str) -> str:
    done = subprocess.run(
        argv, capture_output=True, errors="replace", timeout=_PATIENCE_SECONDS, check=True
    )
    return done.stdout.strip()
