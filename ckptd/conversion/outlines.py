"""What a file holds, told from its headers alone."""

import os
import re
from itertools import islice
from typing import Any, Literal

from ckptd.conversion import amounts, digests
from ckptd.conversion.saves import parts_of
from ckptd.errors import Foreign
from ckptd.findings import Outline, Recorded
from ckptd.formats.content.document import Document
from ckptd.formats.content.sources import File
from ckptd.formats.content.tensors import Tensor
from ckptd.formats.content.walk import path_text, tensors_in
from ckptd.formats.readers import texts
from ckptd.formats.readers.recognize import ZIP_SIGNATURE
from ckptd.formats.readers.safetensors_format import is_safetensors
from ckptd.normalize import layout, scores, words
from ckptd.normalize.config import config_text, find_config, is_config_file
from ckptd.normalize.endings import is_final
from ckptd.normalize.monitors import monitors
from ckptd.normalize.parts import Part, Parts
from ckptd.normalize.pointers import mentions, pointers
from ckptd.normalize.progress import counters
from ckptd.normalize.secrets import without_secrets
from ckptd.normalize.settings import configured, listed, named_in, tuned
from ckptd.normalize.survey import is_from_a_module
from ckptd.normalize.words import tokens

_LONGEST_CONFIG_TEXT = 64 << 10
_MOST_FACTS = 100
_MOST_PARTS = 16


def outline_of(path: str, document: Document, model_key: str | None, *, alone: bool) -> Outline:
    """A file that stands `alone` is compared with no other. It is spared the digests, and its
    weights are measured only if some are empty."""
    content = _facts_in(document)
    is_config = document.format == "text" and is_config_file(os.path.basename(path))
    step, epoch = counters(content, in_config=is_config)
    is_copy = layout.is_normalized(content)
    facts: dict[str, Any] = {
        "step": step,
        "epoch": epoch,
        "metrics": _stated(content) if is_copy else scores.metrics(content, step, epoch),
        "numbers": scores.other_numbers(content),
        "pointers": () if is_copy else pointers(content, document.format == "text"),
        "monitors": () if is_copy else monitors(content),
        "is_final": is_final(content, step),
        "has_histories": scores.has_histories(content["original"] if is_copy else content),
    }
    facts |= {} if alone else _settings(path, content, document)
    if document.format == "text":
        noted = mentions(os.path.basename(path), document.structure or b"")
        facts["pointers"] = tuple(dict.fromkeys(facts["pointers"] + noted))
        is_sweep = is_config or bool(tokens(os.path.basename(path)) & words.SWEEP)
        lists = listed(document.structure or b"") if is_sweep else {}
        is_log = facts["has_histories"] or not _is_state(document.content)
        return Outline(kind="text", listed=lists, is_log=is_log, **facts)
    parts = parts_of({os.path.basename(path): document.content}, model_key)
    is_spared = alone and all(each.geometry.numel for each in tensors_in(document.content))
    by_name = {} if is_spared else _shapes(parts)
    shapes = sorted(by_name.items())
    stated = document.checksummed and document.structure is not None and not alone
    return Outline(
        kind="tensors",
        weights=_kind_of_weights(parts),
        keys=digests.of_lines([name for name, _ in shapes]) if shapes else "",
        shapes=_shapes_digest([shape for _, shape in shapes]) if shapes else "",
        amount=amounts.amount_of(by_name) if shapes else None,
        parts=_other_parts(parts),
        ranks=amounts.stated_ranks(document.content) if parts.networks or parts.optimizers else (),
        replicas=amounts.stated_replicas(document.content),
        optimizer=bool(parts.optimizers),
        updates=amounts.updates_in(parts.optimizers[0].value) if parts.optimizers else None,
        digest=digests.of_document(document) if stated else None,
        own="normalized" if is_copy else "export" if document.exported else None,
        **facts,
    )


def _is_state(content: Any) -> bool:
    """Named values or one number. A log's lines, such as `epoch 1: 0.5`, parse as fields too."""
    if isinstance(content, dict):
        return not any(key.rpartition(" ")[2].isdecimal() for key in islice(content, _MOST_FACTS))
    return isinstance(content, str) and not isinstance(texts.scalar(content), str)


def _settings(path: str, content: Any, document: Document) -> dict[str, Any]:
    config = configured(path, content, document.structure if document.format == "text" else None)
    lines = sorted(f"{key} {value!a}" for key, value in config.items())
    return {
        "config": digests.of_lines(lines) if lines else "",
        "tuned": tuned(config),
        "settings": tuple(named_in(path, content, config)),
    }


def _kind_of_weights(parts: Parts) -> Literal["network", "loose"] | None:
    if any(map(_is_certain, parts.networks)):
        return "network"
    return "loose" if parts.networks or parts.loose else None


def _other_parts(parts: Parts) -> tuple[str, ...]:
    others = (part for part in parts.networks if part is not parts.model)
    names = {re.sub(r"[0-9]+", "*", part.key[:100]) for part in others if len(parts.networks) > 1}
    return tuple(sorted(names | ({"averaged weights"} if parts.shadows else set()))[:_MOST_PARTS])


def _is_certain(network: Part) -> bool:
    """Dotted keys alone may as well be a robot's observations, or each layer's activations."""
    if tokens(path_text(network.path)) & (words.NETWORK | words.FILLER):
        return True
    keys = islice(network.value, 1000)
    return is_from_a_module(network.value) or any(tokens(key) & words.PARAMETER for key in keys)


def _facts_in(document: Document) -> Any:
    if document.format == "safetensors":
        return {key: texts.scalar(text[:4096]) for key, text in document.metadata.items()}
    content = document.content
    if isinstance(content, dict) and len(content) > _MOST_FACTS:
        # A bare state dict may have a hundred thousand entries, none of which is a fact.
        return {
            key: value
            for key, value in content.items()
            if type(value) is not Tensor or value.geometry.numel == 1
        }
    return content


def _stated(copy: dict[str, Any]) -> dict[str, float]:
    return {name: value for name, value in copy["metrics"].items() if type(value) is float}


def _shapes(parts: Parts) -> dict[str, tuple[int, ...]]:
    if not parts.networks:
        return {path_text(part.path): part.value.shape for part in parts.loose}
    if parts.model or len(parts.networks) == 1:
        return (parts.model or parts.networks[0]).shapes
    distinct = {id(part.value): part for part in parts.networks}.values()
    return {f"{part.key}/{key}": shape for part in distinct for key, shape in part.shapes.items()}


def _shapes_digest(shapes: list[tuple[int, ...]]) -> str:
    text = {shape: str(shape) for shape in set(shapes)}
    return digests.of_lines([text[shape] for shape in shapes])


def outline_of_shard(path: str) -> Outline:
    """A `.distcp` file means nothing without its `.metadata`. An idle rank's is empty."""
    file = File(path)
    try:
        head = file.read(0, min(file.size, 16))
    finally:
        file.close()
    if not (ZIP_SIGNATURE.startswith(head[:4]) or is_safetensors(head)):
        raise Foreign("it is in no checkpoint format")
    return Outline(kind="tensors")


def recorded_in(path: str, document: Document) -> Recorded:
    content = document.content
    if layout.is_normalized(content):
        content, config = content["original"], config_text(content["config"])
    elif document.format == "text":
        data = document.structure or b""
        is_config = len(data) <= _LONGEST_CONFIG_TEXT and not scores.has_histories(content)
        config = without_secrets(data.decode(errors="replace")) if data and is_config else None
    else:
        config = config_text(find_config({path: content}))
    return Recorded(histories=scores.histories(content), config=config)
