"""A trainer's config: where it is, and how it reads as a flat list."""

import posixpath
from collections.abc import Iterator
from itertools import islice
from typing import Any

from ckptd.findings import Config
from ckptd.formats.content.tensors import TENSOR_TYPES, Storage, Symbol
from ckptd.formats.content.walk import key_text, tensors_in
from ckptd.normalize import words
from ckptd.normalize.progress import holders
from ckptd.normalize.secrets import HIDDEN, is_secret, without_secrets
from ckptd.normalize.survey import is_optimizer

_MOST_SETTINGS = 5000
_LONGEST_LIST = 20
_DEPTH = 10
_MOST_VALUES = 500
_LONGEST_TEXT = 200
_CONFIG_FILES = words.SETTINGS | {"hyperparams", "hps", "flags", "setup", "overrides", "params"}


def find_config(members: dict[str, Any]) -> Any:
    """The first of the usual keys in any member, or else a member that is named like one."""
    inside = [holder for content in members.values() for holder in holders(content)]
    files = {posixpath.basename(name).partition(".")[0]: each for name, each in members.items()}
    for places in (inside, [files] if len(members) > 1 else []):
        for key in words.CONFIG_KEYS:
            for place in places:
                if _is_config(key, place.get(key)):
                    return place[key]
    return None


def _is_config(key: str, value: Any) -> bool:
    if not isinstance(value, (dict, str)) or not value:
        return False
    if isinstance(value, str):
        return key in ("config", "cfg") or "\n" in value
    is_network = key == "params" and tensors_in(value)
    return not (is_network or is_optimizer(value, words.tokens(key)))


def is_config_file(name: str) -> bool:
    return bool(words.tokens(name.partition(".")[0]) & _CONFIG_FILES)


def settings(config: Any) -> dict[str, str]:
    """Dotted names and their values as text, with secrets hidden."""
    return {name: HIDDEN if is_secret(name) else _value_text(v, 2) for name, v in _flat(config)}


def values(config: Any) -> Config:
    """Dotted names and their values, without secrets. What is no plain value becomes text."""
    found = (pair for pair in _flat(config) if pair[0] and not is_secret(pair[0]))
    return {name[:_LONGEST_TEXT]: _plain(value) for name, value in islice(found, _MOST_VALUES)}


def _plain(value: Any) -> bool | int | float | str:
    is_number = type(value) in (int, float) and abs(value) < 1 << 63
    if is_number or type(value) is bool:
        plain: bool | int | float = value
        return plain
    return without_secrets(_value_text(value, 2)[:_LONGEST_TEXT])


def _flat(config: Any) -> Iterator[tuple[str, Any]]:
    """Bounded, since a config may be cyclic or vast."""
    return islice(_leaves(config, (), ()), 0 if config is None else _MOST_SETTINGS)


def _leaves(value: Any, path: tuple[str, ...], above: tuple[int, ...]) -> Iterator[tuple[str, Any]]:
    if isinstance(value, dict) and value and id(value) not in above and len(path) < _DEPTH:
        for key, child in value.items():
            yield from _leaves(child, (*path, key_text(key)), (*above, id(value)))
    else:
        yield ".".join(path), value


def _value_text(value: Any, depth: int) -> str:
    if isinstance(value, (*TENSOR_TYPES, Storage)):
        return f"tensor{list(getattr(value, 'shape', ()))}"
    if isinstance(value, Symbol):
        return str(value.args[0]) if value.args else value.name
    if not isinstance(value, (dict, list, tuple, set)):
        return repr(value)[:200] if isinstance(value, (bytes, complex)) else key_text(value)
    if isinstance(value, dict):
        pairs = islice(value.items(), _LONGEST_LIST if depth else 0)
        shown = [f"{key_text(key)}: {_value_text(each, depth - 1)}" for key, each in pairs]
    else:
        shown = [_value_text(v, depth - 1) for v in islice(value, _LONGEST_LIST if depth else 0)]
    text = ", ".join([each[:200] for each in shown] + ["..."] * (len(value) > len(shown)))
    return f"{{{text}}}" if isinstance(value, dict) else f"[{text}]"


def config_text(config: Any) -> str | None:
    lines = [f"{name}: {text}" if name else text for name, text in settings(config).items()]
    return without_secrets("\n".join(lines)) or None
