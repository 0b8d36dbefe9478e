"""The position and metrics of a checkpoint that is named on its own, outside any series."""

from ckptd.discovery.items import File, Item
from ckptd.discovery.names import parse
from ckptd.discovery.scopes import is_labelled
from ckptd.discovery.streams import streams_of
from ckptd.findings import Outline


def describe(name: str, outline: Outline) -> tuple[int | None, int | None, dict[str, float]]:
    """Step, epoch and metrics. With no neighbours to compare, a bare number needs support."""
    item = Item(name, parse(name), (File(name, (0, 0, 0, 0), outline),))
    (stream,) = streams_of([item], ())
    named = {}
    knows_its_own = outline.own == "normalized" and (outline.step, outline.epoch) != (None, None)
    is_supported = is_labelled(item.name) or stream.evidence == "counter" or outline.optimizer
    if is_supported and not knows_its_own:
        named = dict(zip(stream.fields, map(int, next(iter(stream.items))), strict=True))
    metrics = item.name.scores | outline.metrics
    return named.get("step", outline.step), named.get("epoch", outline.epoch), metrics
