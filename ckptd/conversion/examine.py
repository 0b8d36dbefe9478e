"""Runs the fused pass over an open save, and gives the verdict."""

from collections.abc import Iterable

from msgspec.structs import replace

from ckptd.conversion import digests
from ckptd.conversion.saves import OpenSave
from ckptd.findings import Verdict
from ckptd.formats.content.tensors import Storage
from ckptd.formats.content.walk import tensors_in
from ckptd.formats.values.census import Census
from ckptd.formats.writers.fused import Progress, fused_pass
from ckptd.formats.writers.sinks import Sink
from ckptd.normalize import health


def examine(
    save: OpenSave,
    sink: Sink | None = None,
    wanted: Iterable[Storage] = (),
    progress: Progress | None = None,
) -> tuple[Verdict, dict[Storage, int]]:
    """Verify every byte of the save, and feed `wanted` to the sink. Also gives each CRC."""
    parts, census = save.parts, Census()
    weighed = {parts.model} if parts.model else set(health.weights_of(parts))
    for part in health.judged(parts):
        census.enrol(tensors_in(part.value), weigh=part in weighed)
    storages = dict.fromkeys(s for d in save.documents.values() for s in (*d.storages, *d.extras))
    storages.update(dict.fromkeys(wanted))
    storages.update(dict.fromkeys(census.watched))
    crcs = fused_pass(storages, census, sink or Sink(), progress)
    found = Verdict(status="ok")
    if not census.clean:
        found = health.judge(parts, census.faults, save.request.ignore_nonfinite, save.several)
    verdict = replace(
        found,
        warnings=(*found.warnings, *save.warnings()),
        digest=_digest(save, crcs),
        main_file=save.main_file,
        norm=census.norm() if weighed else None,
    )
    save.check_unchanged()
    return verdict, crcs


def _digest(save: OpenSave, crcs: dict[Storage, int]) -> str:
    each = [digests.of_document(document, crcs) for document in save.documents.values()]
    return each[0] if len(each) == 1 else digests.of_lines(each)
