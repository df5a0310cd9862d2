"""`Template`: a path with named parts, such as `{split}/{label}/{id}.png`, that says where a feature's files lie."""

import dataclasses
import functools
import re
from collections.abc import Sequence

from imagenorm.errors import ImagenormError

SPLIT, CHANNEL, SUBFOLDERS = "split", "channel", "**"
SPLIT_NAMES = {
    **dict.fromkeys(["train", "training"], "train"),
    **dict.fromkeys(["val", "valid", "validation", "eval", "evaluation", "dev"], "eval"),
    **dict.fromkeys(["test", "testing"], "test"),
}
_NAME = r"\{(?P<name>[^\W\d]\w*)(?:=(?P<text>[^{}/]+))?\}"
_TOKEN = re.compile(
    rf"(?P<subfolders>(?<![^/])\{{\*\*\}}/)|(?P<any>\{{\*\}})|{_NAME}|(?P<literal>\{{\{{|\}}\}}|[^{{}}])|."
)
_MOST_IN_A_SEGMENT = 6  # Matching tries each way to share a file's name among them.


def is_template(text: str) -> bool:
    return "{" in text


def escape(text: str) -> str:
    """Returns the template that matches this text alone."""
    return text.replace("{", "{{").replace("}", "}}")


@dataclasses.dataclass(frozen=True)
class Template:
    """A pattern for relative paths.

    A name matches within one segment, and the same text wherever it recurs; `{name=text}` matches only that text.
    `{*}` is any part of a segment, and `{**}/` any number of folders. Everything else is literal, but for
    a leading `!`, which makes the template leave out the files that it matches.
    """

    text: str
    channels: Sequence[str] = ()

    def __post_init__(self) -> None:
        crowded = any(len(re.findall(r"\{[^{}]+\}", part)) > _MOST_IN_A_SEGMENT for part in self.text.split("/"))
        if crowded or self.text.count("{**}") > 1:
            problem = f"more than {_MOST_IN_A_SEGMENT} names between two slashes" if crowded else "{**} twice"
            raise ImagenormError(f"the template {self.text!r} has {problem}. Join some of them into one.")
        if any(not token.lastgroup for token in self._tokens):
            raise ImagenormError(
                f"the template {self.text!r} has a brace that is not part of a name. Write names like {{id}}, "
                "{**}/ for any folders, and {{ or }} for a brace in a file's name."
            )

    @property
    def excludes(self) -> bool:
        return self.text.startswith("!")

    @functools.cached_property
    def _tokens(self) -> list[re.Match[str]]:
        return list(_TOKEN.finditer(self.text.removeprefix("!").removeprefix("./")))

    @functools.cached_property
    def names(self) -> list[str]:
        return list(dict.fromkeys(t["name"] or SUBFOLDERS for t in self._tokens if t["name"] or t["subfolders"]))

    @functools.cached_property
    def exactness(self) -> int:
        """How much of a path the template spells out. Of two that match a file, the more exact one has it."""
        spelled = sum(bool(token["literal"]) + len(token["text"] or "") for token in self._tokens)
        return spelled + (CHANNEL in self.names) * min(map(len, self.channels), default=0)

    def match(self, path: str) -> dict[str, str] | None:
        """Returns the text of each name, or None if the path does not fit."""
        match = self._expression.fullmatch(path)
        return match and dict(zip(self.names, match.groups(), strict=True))

    @functools.cached_property
    def _expression(self) -> re.Pattern[str]:
        # Known words are tried first, so that {split}{label} reads trainA as train and A, and {label}{split} Atrain.
        split_word = f"(?i:{_one_of(list(SPLIT_NAMES))})"
        patterns = {SPLIT: f"{split_word}|[^/]+", CHANNEL: _one_of(self.channels) or "[^/]+"}
        parts, seen = [], list[str]()
        for token in self._tokens:
            name = token["name"] or (token["subfolders"] and SUBFOLDERS)
            if not name:
                parts.append("[^/]*" if token["any"] else re.escape(token["literal"][0]))
            elif name in seen:
                parts.append(f"(?P=name{seen.index(name)})")
            else:
                usual = "(?:[^/]+/)*" if name == SUBFOLDERS else patterns.get(name, "[^/]+")
                if token.string.startswith("{split}", token.end()) and name not in (SUBFOLDERS, CHANNEL):
                    usual = f"[^/]+(?={split_word})|{usual}"
                parts.append(f"(?P<name{len(seen)}>{re.escape(token['text']) if token['text'] else usual})")
                seen.append(name)
        return re.compile("".join(parts))


def _one_of(words: Sequence[str]) -> str:
    return "|".join(map(re.escape, sorted(words, key=len, reverse=True)))
