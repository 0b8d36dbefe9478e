"""`runs`: the summaries of the runs in a tree, from the catalog wherever that is current."""

import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from ckptd.commands.access import OpenTree, query
from ckptd.commands.mirror_listing import mirror_at, summaries_in
from ckptd.commands.stored_answer import location_of
from ckptd.engine.run import Run
from ckptd.engine.summaries import all_summaries, read_setups, stored_summaries
from ckptd.engine.verify import verify_new
from ckptd.filesystem.paths import within
from ckptd.sweeps.rows import Row, rows_of
from ckptd.sweeps.standings import Standing, standings
from ckptd.sweeps.summaries import Summary


class Table(NamedTuple):
    """The rows, and the bytes in the trash, in spare saves, and in runs that have been beaten."""

    rows: list[Row]
    trash: int
    spare: int
    beaten: int
    is_mirror: bool = False


class KeepRuns(NamedTuple):
    """`announce` is shown the ranking before anything is pruned by it."""

    winners: int
    announce: Callable[[list[list[Standing]]], None]


def losers_in(opened: OpenTree, keep: KeepRuns) -> dict[str, Summary]:
    """Every save is read in full first, so that no run wins by a save that is damaged."""

    def check(run: Run) -> None:
        verify_new(run, copy=False)
        read_setups(run, configs=True)

    list(opened.each(check))
    tree = opened.tree
    summaries = tree.with_repair(lambda: all_summaries(tree))
    inside = [each for each in summaries if within(each.run, tree.location.top)]
    tables = standings(inside, keep.winners, tree.clock())
    keep.announce(tables)
    return {each.summary.run: each.summary for table in tables for each in table if not each.reason}


def runs_in(place: str, sort: str | None = None) -> Table:
    """`place` is a directory, or a mirror's URL."""
    if mirror := mirror_at(place):
        return Table(rows_of(summaries_in(mirror), time.time(), sort, "."), 0, 0, 0, is_mirror=True)

    def gather(opened: OpenTree) -> Table:
        tree, stale = opened.tree, set(opened.stale)
        stored = tree.with_repair(lambda: stored_summaries(tree))
        for scope in opened.scopes:
            listed = stored.get(scope, [])
            if scope in stale or listed is None or any(s.setup.config is None for s in listed):
                opened.with_run(scope, lambda run: read_setups(run, configs=True))
        summaries = tree.with_repair(lambda: all_summaries(tree))
        return _table_of(summaries, tree.clock(), sort, tree.location.top)

    return query(location_of(Path(place)), gather)


def _table_of(summaries: list[Summary], now: float, sort: str | None, top: str) -> Table:
    # A run's `checkpoints` directory stands for the run.
    top = next((s.run for s in summaries if within(top, s.run) and within(s.path, top)), top)
    shown = [each for each in summaries if within(each.run, top)]
    lost = [each.summary for table in standings(shown, 1, now) for each in table if not each.reason]
    return Table(
        rows_of(summaries, now, sort, top),
        trash=sum(each.trash for each in shown),
        spare=sum(each.spare for each in shown),
        beaten=sum(each.size - each.trash for each in lost),
    )
