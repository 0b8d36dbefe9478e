"""The operation `update`: scan a scope, and make its records match the files."""

from ckptd.engine.gate import finish_moves
from ckptd.engine.pins import recover_pins
from ckptd.engine.relocation.renames import record_and_inherit
from ckptd.engine.reports import read_reports
from ckptd.engine.run import Run
from ckptd.engine.summaries import read_setups


def update(run: Run) -> None:
    finish_moves(run)
    record_and_inherit(run, run.scan())
    recover_pins(run)
    read_reports(run)
    read_setups(run, configs=False)
