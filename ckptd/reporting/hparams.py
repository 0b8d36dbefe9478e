"""The table of runs for TensorBoard's HParams tab."""

import hashlib
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from ckptd.filesystem import durable
from ckptd.filesystem.paths import common_parent, relative
from ckptd.reporting.events import summary_record, version_record
from ckptd.text import printable

# TensorBoard never reads a directory's settings again, so other settings get another directory.
_PREFIX = "hparams-"
_FILE = "events.out.tfevents.0.ckptd"
# As in TensorBoard's `hparams.metadata`, which would load NumPy, and boto3 if that is installed.
_PLUGIN, _SETTINGS_TAG = "hparams", "_hparams_/session_start_info"
_NUMBERS = ("step", "epoch", "checkpoints", "size")


def write_table(curves: Path, top: str, rows: Sequence[Mapping[str, Any]], mode: int) -> None:
    """Make what lies below `top` in the log directory match the rows. Each is one small file."""
    stale = set((curves / top).glob(f"**/{_PREFIX}*/{_FILE}"))
    above = common_parent([row["run"] for row in rows] or ["."])  # The tab cuts long names off.
    for row in rows:
        name = relative(row["run"], above)
        settings, numbers = _settings_record(name, row), _numbers_record(row)
        digest = hashlib.blake2b(settings, digest_size=3).hexdigest()
        path = curves / printable(row["run"]) / f"{_PREFIX}{digest}" / _FILE
        if path not in stale:
            durable.make_directory(
                path.parent, durable.with_search(mode), within=curves.parent, shared=True
            )
            durable.write_bytes(path, version_record() + settings + numbers, mode, shared=True)
        elif not path.read_bytes().endswith(numbers):
            with path.open("ab") as file:  # TensorBoard has it open, and reads on from its end.
                file.write(numbers)
        stale.discard(path)
    for path in stale:
        path.unlink()
        with suppress(OSError):
            path.parent.rmdir()


def _settings_record(name: str, row: Mapping[str, Any]) -> bytes:
    from tensorboard.plugins.hparams import plugin_data_pb2

    start = plugin_data_pb2.SessionStartInfo(group_name=printable(name))
    for key, value in ({"state": row["state"]} | row["config"]).items():
        field = start.hparams[printable(key)]
        if isinstance(value, bool):
            field.bool_value = value
        elif isinstance(value, int | float):
            field.number_value = value
        else:
            field.string_value = printable(str(value))
    data = plugin_data_pb2.HParamsPluginData(session_start_info=start)
    plugin = {"plugin_name": _PLUGIN, "content": data.SerializeToString(deterministic=True)}
    value = {"tag": _SETTINGS_TAG, "metadata": {"plugin_data": plugin}}
    return summary_record([value], 0, 0.0)


def _numbers_record(row: Mapping[str, Any]) -> bytes:
    numbers = {f"best/{row['metric']}": row["score"]} | {f"run/{n}": row[n] for n in _NUMBERS}
    values = [
        {"tag": printable(tag), "simple_value": number}
        for tag, number in numbers.items()
        if number is not None
    ]
    step = row["step"] or row["epoch"] or 0
    return summary_record(values, min(step, 2**63 - 1), row["saved"])
