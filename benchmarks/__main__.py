"""`python -m benchmarks [NAME...]`: runs every benchmark, or those named, and prints a table."""

import argparse
import compileall
import os
import pkgutil
import platform
import tempfile
from importlib import import_module
from pathlib import Path

import benchmarks
import ckptd
from benchmarks.harness import Row
from ckptd.text import size_text

COLUMNS = ("Work", "Seconds", "Faster than peer", "Time over limit", "Memory", "Target", "Note")


def available() -> dict:
    found = {}
    for module in pkgutil.iter_modules(benchmarks.__path__):
        if not module.name.startswith("_"):
            found |= getattr(import_module(f"benchmarks.{module.name}"), "BENCHMARKS", {})
    return found


def cells(row: Row) -> tuple[str, ...]:
    outcome = {True: ": met", False: ": MISSED", None: ""}[row.met]
    return (
        row.work,
        f"{row.seconds:.3g}",
        f"{row.peer / row.seconds:.2f}x ({row.peer:.3g} s)" if row.peer else "",
        f"{row.seconds / row.limit:.2f}x ({row.limit:.3g} s)" if row.limit else "",
        size_text(row.memory) if row.memory else "",
        row.target + outcome,
        row.note,
    )


def main() -> None:
    known = available()
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(known))
    parser.add_argument("--scratch", default="/var/tmp", help="a directory on disk")
    args = parser.parse_args()
    if unknown := set(args.names) - known.keys():
        parser.error(f"no benchmark {', '.join(unknown)}; there are {', '.join(known)}")

    # An installed package has its bytecode; an editable one may be forbidden to write it.
    compileall.compile_dir(Path(ckptd.__file__).parent, quiet=1)
    print(f"{len(os.sched_getaffinity(0))} cores, Python {platform.python_version()}\n")
    for line in (COLUMNS, ["---"] * len(COLUMNS)):
        print("|", " | ".join(line), "|")
    for name in args.names or known:
        with tempfile.TemporaryDirectory(prefix="ckptd-bench-", dir=args.scratch) as scratch:
            for row in known[name](Path(scratch)):
                print("|", " | ".join(cells(row)), "|", flush=True)


if __name__ == "__main__":
    main()
