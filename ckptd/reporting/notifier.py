"""A program that sends the alert on its standard input to one apprise URL.

It is a process of its own so that apprise's memory, threads and logs stay out of the daemon. The
URL comes in the environment, which other users cannot read. With no input it only checks the URL.
"""

import json
import os
import sys

from ckptd.text import printable

URL_VARIABLE = "CKPTD_NOTIFY_URL"
INVALID_URL = 3
NEWS = ("latest", "best")


def main() -> int:
    import apprise

    services = apprise.Apprise()
    if not services.add(os.environ[URL_VARIABLE]):
        return INVALID_URL
    if not (line := sys.stdin.read()):
        return 0
    event = json.loads(line)
    sent = services.notify(
        title=printable(f"ckptd on {event['host']}: {event['kind'].replace('_', ' ')}"),
        body=f"{printable(event['message'])}\nRoot: {printable(event['root'])}",
        notify_type="info" if event["kind"] in NEWS else "warning",
        body_format="text",
    )
    return 0 if sent else 1


if __name__ == "__main__":
    sys.exit(main())
