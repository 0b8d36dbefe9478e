"""Reading one save in full, to learn whether it is healthy."""

from contextlib import suppress
from pathlib import Path

from msgspec.structs import replace

from ckptd.config.settings import Settings
from ckptd.discovery.reconcile import with_verdict
from ckptd.discovery.scan import are_unchanged
from ckptd.engine.run import Run
from ckptd.errors import WorkerError
from ckptd.filesystem.paths import common_parent, relative
from ckptd.findings import Request, Verdict
from ckptd.records import COPY_VERSION, Copy, Record, Save
from ckptd.store.sharing import hand_over

_AFTER_A_CRASH = 600.0


def request_for(save: Save, root: Path, settings: Settings) -> Request:
    """Members are named from the checkpoint's own directory, or from the one that they share."""
    is_directory = len(save.anchors) == 1 and save.anchors[0] not in save.files
    base = save.anchors[0] if is_directory else common_parent(save.anchors)
    return Request(
        files={relative(path, base): f"{root}/{path}" for path in save.files},
        step=save.step,
        epoch=save.epoch,
        metrics=save.metrics,
        model_key=settings.model_key,
        ignore_nonfinite=settings.ignore_nonfinite,
    )


def request_now(run: Run, record: Record) -> Request:
    """Like `request_for`, but from the trash if that is where the files are."""
    request = request_for(record.save, run.root, run.policy.settings)
    if not record.trashed:
        return request
    trashed = (str(run.trash.path_of(record, path)) for path in record.save.files)
    return request.with_files(dict(zip(request.files, trashed, strict=True)))


def verified(run: Run, record: Record, copy_to: Path | None = None, mode: int = 0o600) -> Record:
    """The record with its verdict. Raises OSError if a copy is asked for and cannot be written."""
    request = request_now(run, record)
    if copy_to:
        request = replace(request, destination=str(copy_to), mode=mode)
    try:
        verdict = run.tree.reader.check(request, record.save.size)
    except WorkerError as error:
        failed = Verdict(status="unsupported", problem=f"reading it failed: {error}")
        return replace(with_verdict(record, failed, run.now), retry_at=run.now + _AFTER_A_CRASH)
    if not record.trashed and not _is_unchanged(run.root, record.save):
        if record.status == "ok":
            return record  # What was verified earlier is gone, which the next scan will show.
        verdict = Verdict(status="changed", problem="it changed while it was read")
    record = with_verdict(record, verdict, run.now)
    if verdict.status != "ok":
        return replace(record, copy=None)
    if copy_to and run.store:
        hand_over(run.store.path, copy_to, mode, map(Path, request.files.values()))
    return replace(record, copy=copy_at(run, copy_to)) if copy_to else record


def copy_at(run: Run, path: Path) -> Copy:
    name = str(path.relative_to(run.store.path) if run.store else path)
    return Copy(name, path.stat().st_size, version=COPY_VERSION)


def _is_unchanged(root: Path, save: Save) -> bool:
    with suppress(OSError):  # The reader has watched the ctime for itself.
        return are_unchanged(str(root), save.files)
    return False
