"""A directory that `from_pretrained` opens: the weights or the adapter, config and tokenizer."""

import json
import os
import posixpath
import re
from collections.abc import Iterator
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from ckptd.conversion import originals
from ckptd.conversion.destinations import check_destination, replacing_directory
from ckptd.conversion.output import bare_weights, write_verified
from ckptd.conversion.saves import OpenSave
from ckptd.conversion.statuses import label
from ckptd.errors import UsageError
from ckptd.filesystem import durable
from ckptd.findings import Verdict
from ckptd.formats.content import limits
from ckptd.formats.content.dtypes import DType
from ckptd.formats.readers import texts
from ckptd.formats.writers.fused import Progress
from ckptd.normalize import words
from ckptd.normalize.parts import Part

_CONFIG, _ADAPTER_CONFIG = "config.json", "adapter_config.json"
# What a model needs beside its weights. A tokenizer's files are looked for together.
_MODEL_FILES = ("generation_config.json", "modeling*.py", "configuration*.py")
_ADAPTER_WORDS = re.compile(r"lora_|(?:\A|\.)base_model\.|\A" + words.SOFT_PROMPT)
# A live PEFT model has its adapter's name in these keys, and an adapter's file does not.
_ADAPTER_NAME = re.compile(r"(?:\.modules_to_save)?\.default(?=\.|\Z)")
# A file's bytes, or the path to read them from.
_Files = dict[str, bytes | Path]


def write(
    save: OpenSave,
    network: Part,
    weights: dict[str, Any],
    destination: Path,
    dtype: DType | None,
    force: bool,
    progress: Progress | None,
) -> Verdict:
    places = list(_places(save, network))
    has_adapter_config = any(_ADAPTER_CONFIG in place for place in places)
    is_adapter = has_adapter_config and any(map(_ADAPTER_WORDS.search, weights))
    config_name = _ADAPTER_CONFIG if is_adapter else _CONFIG
    beside = next((place for place in places if config_name in place), None)
    if beside is None:
        raise UsageError(
            f"{label(save.request)} has no {_CONFIG} in it or beside it; "
            "write one there with the model's `config.save_pretrained`"
        )
    files = {config_name: beside[config_name]} | _named(beside, _MODEL_FILES)
    files |= next(filter(None, (_named(p, words.TOKENIZER_FILES) for p in (beside, *places))), {})
    with limits.parsing(config_name):
        config = dict(json.loads(_read(files[config_name])))
    if dtype and not is_adapter:
        # Transformers loads in the dtype that the config names.
        stated = dict.fromkeys(config.keys() & {"dtype", "torch_dtype"}, dtype.name)
        files[config_name] = json.dumps(config | stated, indent=2).encode()
    name = "diffusion_pytorch_model" if "_diffusers_version" in config else "model"
    name = f"{'adapter_model' if is_adapter else name}.safetensors"
    inputs = [*save.paths, *(str(each) for each in files.values() if isinstance(each, Path))]
    check_destination(destination, inputs, force, [name, *files])

    mode = save.request.mode
    with replacing_directory(destination, durable.with_search(mode) | 0o700) as directory:
        for file, content in files.items():
            with durable.replacing(directory / file, mode) as descriptor:
                durable.write_all(descriptor, _read(content), 0)
        with durable.replacing(directory / name, mode) as descriptor:
            kept = _only_the_adapter(weights) if is_adapter else weights
            verdict = write_verified(save, bare_weights(descriptor, Path(name), kept, {}), progress)
    omitted = map(posixpath.basename, originals.origin_of(save).omitted)
    lost = _named(dict.fromkeys(omitted, b""), words.TOKENIZER_FILES).keys() - files.keys()
    warnings = [each for each in verdict.warnings if "--model-key" not in each]
    return replace(verdict, warnings=(*warnings, *(f"the result lacks {n}" for n in sorted(lost))))


def _places(save: OpenSave, network: Part) -> Iterator[_Files]:
    """The directories that may have the config, from the nearest to the weights outwards."""
    if save.copy:
        kept: dict[str, _Files] = {}
        for name, text in originals.origin_of(save).texts.items():
            folder, file = posixpath.split(name)
            with limits.parsing("its `source`"):
                kept.setdefault(folder, {})[file] = texts.encoded(text)
        yield from (kept[folder] for folder in sorted(kept, key=len))
    else:
        paths = [Path(path).absolute() for path in save.request.files.values()]
        first = Path(save.request.files.get(network.member, paths[0])).absolute().parent
        top = Path(os.path.commonpath([path.parent for path in paths]))
        below = [path.parent for path in paths if path.is_relative_to(first)]
        above = [folder for folder in first.parents if folder.is_relative_to(top.parent)]
        for place in dict.fromkeys((first, *below, *above)):
            files: _Files = {path.name: path for path in sorted(place.glob("*")) if path.is_file()}
            # Outside the save, a file of that name may as well be the trainer's own settings.
            is_outside = not place.is_relative_to(top)
            if is_outside and b"model_type" not in _read(files.get(_CONFIG, b"")):
                files.pop(_CONFIG, None)
            yield files
    if isinstance(save.config, dict) and "model_type" in save.config:
        with limits.parsing("its config"):
            yield {_CONFIG: json.dumps(save.config, indent=2, default=str).encode()}


def _named(files: _Files, patterns: tuple[str, ...]) -> _Files:
    return {
        name: content
        for name, content in files.items()
        if any(fnmatchcase(name, pattern) for pattern in patterns)
        and not name.endswith((".pt", ".pth", ".ckpt", ".safetensors"))
    }


def _read(content: bytes | Path) -> bytes:
    return content.read_bytes() if isinstance(content, Path) else content


def _only_the_adapter(weights: dict[str, Any]) -> dict[str, Any]:
    own = {key: each for key, each in weights.items() if _ADAPTER_NAME.search(key)}
    return {_ADAPTER_NAME.sub("", key): each for key, each in own.items()} or weights
