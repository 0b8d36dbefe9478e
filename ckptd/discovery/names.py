"""One name taken apart: its words, and what each number in it is."""

import math
import re
from collections.abc import Sequence
from functools import cache, lru_cache
from itertools import takewhile
from typing import Literal, NamedTuple

from ckptd.discovery import words as table

Kind = Literal[
    "step", "epoch", "free", "count", "rank", "identity", "score", "decimal", "time", "tag"
]

_SUFFIX = re.compile(r"(?<=.)(?:\.(?:pth|pt|ckpt|safetensors))?\.[A-Za-z]+\Z")
_TOKEN = re.compile(
    r"""(?P<time>(?<![0-9])20[0-9]{2}([-_]?)[01][0-9]\2[0-3][0-9]
            (?:[-_+T ]?[0-2][0-9]([-_:]?)[0-5][0-9](?:\3[0-5][0-9])?(?:\+[0-9]{2})?)?(?![0-9]))
      | (?P<tag>(?<![0-9A-Za-z])(?=[0-9]*[a-f][0-9]*[a-f])(?=[a-f]*[0-9])
            [0-9a-f]{8,}(?![0-9A-Za-z]))
      | (?P<decimal>(?:(?<=[=_])-)?[0-9]+(?:\.[0-9]+(?:e[-+]?[0-9]+)?|e-[0-9]+)
            |(?<![0-9])[0-9]e[0-9](?![0-9])|(?<==)(?:nan|-?inf))
      | (?P<integer>[0-9]+(?:[kK](?![A-Za-z]))?)
      | (?P<word>(?i:(?:top[15]|acc[15]|f1|map50)(?=[-_=][0-9]*\.[0-9]|_(?:score|m[ai]cro|acc|err))
            |miou|map(?![a-z])|(?:val|test|train)(?=loss|acc|err))
            |[A-Z]?[a-z]+|[A-Z]+(?![a-z])|[^\W\d_]+)""",
    re.VERBOSE,
)
# The 2 of `epoch_2nd_00040` names a stage of training.
_STAGE = re.compile(r"(?:1st|2nd|3rd)[-_][0-9]+(?!\.?[0-9])")
_LABELS: tuple[tuple[frozenset[str], Kind], ...] = (
    (table.STEP, "step"),
    (table.EPOCH, "epoch"),
    (table.RANK, "rank"),
    (table.SCORE, "score"),
    (table.IDENTITY, "identity"),
    (table.COUNT, "count"),
)
_KIND_OF = {word: kind for words, kind in reversed(_LABELS) for word in words}
_LONGEST_METRIC = 5
_POSITION_WORDS = (table.STEP | table.EPOCH) - {"e", "it"}


class Number(NamedTuple):
    start: int
    end: int
    value: float
    kind: Kind
    label: str  # The word before it; for a score, the metric's whole name.


class Name(NamedTuple):
    text: str
    suffix: str
    words: tuple[str, ...]
    numbers: tuple[Number, ...]
    skeleton: str  # The name with its numbers masked.

    def has(self, words: frozenset[str]) -> bool:
        return not words.isdisjoint(self.words)

    def spelled(self, replacements: dict[int, str]) -> str:
        """The name with some numbers, given by index, replaced."""
        return _replaced(
            self.text, [(self.numbers[i], new) for i, new in sorted(replacements.items())]
        )

    @property
    def scores(self) -> dict[str, float]:
        return {number.label: number.value for number in self.numbers if number.kind == "score"}

    @property
    def without_ranks(self) -> str:
        return self.spelled({i: "*" for i, n in enumerate(self.numbers) if n.kind == "rank"})


def _replaced(text: str, replacements: Sequence[tuple[Number, str]]) -> str:
    for number, new in reversed(replacements):
        text = text[: number.start] + new + text[number.end :]
    return text


@lru_cache(maxsize=256)
def parse(text: str) -> Name:
    ending = _SUFFIX.search(text)
    tokens = list(_TOKEN.finditer(text, 0, ending.start() if ending else len(text)))
    words = [token["word"].lower() if token["word"] else "" for token in tokens]
    labels_follow = _labels_follow(words)
    numbers = tuple(
        _number(tokens, words, index, labels_follow) for index, word in enumerate(words) if not word
    )
    skeleton = _replaced(text, [(number, "\0") for number in numbers])
    suffix = ending[0].lower() if ending else ""
    return Name(text, suffix, tuple(filter(None, words)), numbers, skeleton)


def _labels_follow(words: list[str]) -> bool:
    """Whether the name reads `12epoch_300steps` rather than `epoch12_step300`."""
    labels = [index for index, word in enumerate(words) if word in _POSITION_WORDS]
    return bool(labels) and words[labels[-1] + 1 : labels[-1] + 2] != [""]


def _number(
    tokens: list[re.Match[str]], words: list[str], index: int, labels_follow: bool
) -> Number:
    token = tokens[index]
    before = words[index - 1] if index else ""
    after = words[index + 1] if index + 1 < len(words) else ""
    start, end = token.span()
    if token["time"]:
        return Number(start, end, int(re.sub(r"\D", "", token[0])), "time", before)
    if token["tag"]:
        return Number(start, end, 0, "tag", before)

    digits = token[0].rstrip("kK")
    value = float(digits) if token["decimal"] else int(digits) * (1 if digits == token[0] else 1000)
    kind = _KIND_OF.get(before, "decimal" if token["decimal"] else "free")
    if _STAGE.match(token.string, start):
        kind = "identity"
    if token.string == f"__{digits}{table.DISTRIBUTED_METADATA}":
        kind = "rank"
    metric = _metric(words[:index])
    if token["decimal"] and kind != "identity" and not table.SCORE.isdisjoint(metric.split("_")):
        return Number(start, end, value, "score", metric)
    if kind == "count" and before in table.NETWORK_ROLE and table.EPOCH.isdisjoint(words[:index]):
        kind = "free"
    in_a_word = kind == "free" and before and tokens[index - 1].end() == start
    if labels_follow and after in _POSITION_WORDS and (not in_a_word or before in table.GENERIC):
        kind = _KIND_OF[after]
    elif after == "of":
        kind = kind if kind in ("step", "epoch") else "rank"
    elif kind == "free" and _is_named_by_what_follows(tokens, words, index):
        kind = "identity"
    elif kind == "decimal" and token.string[start - 1 : start] == "=":
        kind = "score"
    if kind != "score" and not math.isfinite(value):
        kind = "identity"
    return Number(start, end, value, kind, metric if kind == "score" else before)


def _is_named_by_what_follows(tokens: list[re.Match[str]], words: list[str], index: int) -> bool:
    """As in `7b`, `50pct` and `0_fold`, but not `10_lr0.1` or `checkpoint_100_scale`."""
    after, *rest = words[index + 1 : index + 3] or [""]
    if not after or rest == [""]:
        return False
    if tokens[index + 1].start() == tokens[index].end():
        return after not in table.GENERIC | table.TRAINING_STATE | table.MAIN_ROLE | {"d"}
    return after in table.IDENTITY and (not index or words[index - 1] not in table.SAVE)


def _metric(words_before: list[str]) -> str:
    """The name that a score at this place would have, such as `val_recon_loss`."""
    phrase = list(takewhile(bool, reversed(words_before[-_LONGEST_METRIC:])))[::-1]
    splits = [index for index, word in enumerate(phrase) if word in table.DATA_SPLIT]
    start = splits[-1] if splits else len(phrase) - 1
    while start > 0 and phrase[start - 1] in table.SCORE_QUALIFIER:
        start -= 1
    return "_".join(phrase[max(start, 0) :])


@cache
def pattern_regex(pattern: str) -> re.Pattern[str]:
    """A `--pattern` as a regex for the end of a path; each `*` is an unnamed group."""
    special = {"{step}": "(?P<step>[0-9]+)", "{epoch}": "(?P<epoch>[0-9]+)", "*": "([^/]*?)"}
    pieces = []
    for piece in re.split(r"(\{step\}|\{epoch\}|\*)", pattern.rstrip("/")):
        regex = special.get(piece, re.escape(piece))
        pieces.append("[0-9]+" if piece.startswith("{") and regex in pieces else regex)
    return re.compile(rf"(?:\A|/){''.join(pieces)}\Z")


def match_pattern(path: str, patterns: Sequence[str]) -> tuple[str, re.Match[str]] | None:
    for pattern in patterns:
        if match := pattern_regex(pattern).search(path):
            return pattern, match
    return None
