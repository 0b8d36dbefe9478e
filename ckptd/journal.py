"""ckptd's own log."""

import logging

from ckptd.text import printable

log = logging.getLogger("ckptd")


def say(message: str, level: int = logging.INFO) -> None:
    log.log(level, "%s", printable(message))
