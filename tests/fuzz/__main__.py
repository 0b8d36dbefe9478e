"""`python -m tests.fuzz [SECONDS] [FIRST_CASE]`: fuzz the reader under a memory and a time cap."""

import faulthandler
import itertools
import resource
import sys
import tempfile
import time
import traceback
from collections import Counter
from pathlib import Path

from tests.fuzz.seeds import write_seeds
from tests.fuzz.trial import cases, trial

EXTRA_MEMORY = 1 << 30
SECONDS_PER_CASE = 20


def cap_memory() -> None:
    mapped = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
    resource.setrlimit(resource.RLIMIT_AS, (mapped + EXTRA_MEMORY,) * 2)


def main(seconds: int = 600, first: int = 0) -> int:
    outcomes, failures = Counter(), set()
    faulthandler.enable()
    with tempfile.TemporaryDirectory(dir="/dev/shm") as directory:
        paths = write_seeds(Path(directory))
        cap_memory()
        deadline = time.monotonic() + seconds
        for number, path in cases(paths, itertools.count(first)):
            faulthandler.dump_traceback_later(SECONDS_PER_CASE, exit=True)
            try:
                outcomes[trial(number, path)] += 1
            except Exception as error:
                outcomes["FAILED"] += 1
                place = traceback.extract_tb(error.__traceback__)[-1]
                if (place.filename, place.lineno, type(error)) not in failures:
                    failures.add((place.filename, place.lineno, type(error)))
                    print(f"case {number}:", traceback.format_exc(-3), flush=True)
            if time.monotonic() > deadline:
                break
    faulthandler.cancel_dump_traceback_later()
    print(f"{outcomes.total():,} cases: {dict(outcomes)}")
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
