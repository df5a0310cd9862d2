"""The error for bad input, the warning for doubtful input, and the redaction of every message."""

import difflib
import logging
import re
from collections.abc import Iterable

_SECRET_NAME = (
    r"[\w.-]{0,60}?(?:password|passwd|secret|token|credential|signature|connection_string|"
    r"(?:api|access|private|account)[_-]?key)(?![\w.-]{0,60}(?:file|path|uri|url|name|izer|manager))[\w.-]{0,60}"
)
# Skips values that are not secrets: a variable, a template's placeholder, a boolean, a file's path, or "***".
_VALUE = r"(?!\$[({]|[{%]|\*\*\*|(?:true|false|/[\w/.-]+\.\w{2,5})(?!\S))"
# In both patterns the group that matches last is the text before the secret.
SECRET_IN_URL = re.compile(
    rf"(://){_VALUE}[^/\s:@]{{0,200}}:(?!\d+/){_VALUE}\S{{0,200}}(?=@)|(https?://){_VALUE}[^/\s:@]+(?=@)"
    rf"|(://\S{{0,2000}}?[?&;](?:{_SECRET_NAME}|sig|key)=){_VALUE}[^\s&;'\"]+",
    re.IGNORECASE,
)
SECRET_IN_OPTION = re.compile(
    rf"((?:(?<!-)--{_SECRET_NAME}(?:=|', '| +(?=[^-\s]))|(?<=[=,;]){_SECRET_NAME}=|\"{_SECRET_NAME}\": *(?=\"))['\"]?)"
    rf"{_VALUE}[^\s'\"]+",
    re.IGNORECASE,
)
# Control characters but the tab and the line feed, and those that reverse the direction of text.
_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def escape_controls(text: str) -> str:
    """Spells out the characters that a terminal would obey instead of showing."""
    return _CONTROL.sub(lambda match: ascii(match[0])[1:-1], text)


def safe_text(text: str) -> str:
    """Makes a message fit for a terminal or a log: credentials are hidden and control characters are spelled out."""
    for pattern in (SECRET_IN_URL, SECRET_IN_OPTION):
        count = 1
        while count:  # One address may hold several.
            text, count = pattern.subn(lambda match: f"{match[match.lastindex or 0]}***", text)
    return escape_controls(text)


def _make_record_safe(record: logging.LogRecord) -> bool:
    record.msg, record.args = safe_text(record.getMessage()), None
    return True


logging.getLogger("imagenorm").addFilter(_make_record_safe)


class _SafeMessage(Exception):
    def __init__(self, *arguments: object) -> None:
        super().__init__(*(safe_text(item) if isinstance(item, str) else item for item in arguments))


class ImagenormError(_SafeMessage, ValueError):
    """Input that cannot be used. The message says what, where, and the remedy.

    Example:
        >>> try:
        ...     Image(sise=224)
        ... except imagenorm.ImagenormError as error:
        ...     print(error)
        unknown key 'sise'. Did you mean 'size'?
    """


class ImagenormWarning(_SafeMessage, UserWarning):
    """Input that can be used, but is probably not what was meant.

    Example:
        >>> import warnings
        >>> with warnings.catch_warnings():
        ...     warnings.simplefilter("error", imagenorm.ImagenormWarning)  # Stop at the first doubt.
        ...     norm = imagenorm.fit(images)
    """


def suggestion(word: str, choices: Iterable[str]) -> str:
    """Returns a sentence that offers the closest choice, or all of them if none is close."""
    choices = list(choices)
    close = difflib.get_close_matches(word.lower(), choices, n=1)
    return f"Did you mean {close[0]!r}?" if close else f"Choose from: {', '.join(choices)}."


def find_input_error(error: BaseException | None) -> ImagenormError | None:
    """Returns the ImagenormError behind an exception that Beam or TFX has wrapped, or None if there is none."""
    while error is not None and not isinstance(error, ImagenormError):
        error = error.__cause__ or error.__context__
    return error
