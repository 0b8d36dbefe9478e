"""Telling systemd how the daemon is, by the protocol of sd_notify(3)."""

import os
import socket
from contextlib import suppress

from ckptd.text import printable


def notify(*assignments: str) -> None:
    """Send assignments such as READY=1. Never blocks or raises; does nothing outside systemd."""
    address = os.environ.get("NOTIFY_SOCKET", "")
    if not address.startswith(("/", "@")):
        return
    if address.startswith("@"):
        address = f"\0{address[1:]}"
    # A newline in a run's name would otherwise begin an assignment of its own.
    message = "\n".join(map(printable, assignments)).encode()
    with suppress(OSError), socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as channel:
        channel.sendto(message, socket.MSG_DONTWAIT, address)


def watchdog_interval() -> float | None:
    """Seconds between WATCHDOG=1 messages, which is half of systemd's limit, if it set one."""
    microseconds = os.environ.get("WATCHDOG_USEC", "")
    own = str(os.getpid())
    if not microseconds.isdecimal() or os.environ.get("WATCHDOG_PID", own) != own:
        return None
    return int(microseconds) / 2e6 or None
