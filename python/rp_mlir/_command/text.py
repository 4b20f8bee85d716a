"""Reads the start of a text file, and cuts its tokens into windows."""

import re
import sys
from dataclasses import dataclass, replace
from itertools import takewhile
from typing import Any, Self

from .._native import Error
from .messages import counted

_FIRST_READ = 2**16
# The last tokens of a piece of text can change when more text follows, so they are not used.
_UNSETTLED_TOKENS = 256
# A NUL, which every UTF-16 file has, or what "surrogateescape" makes of a byte that is not UTF-8.
_NOT_TEXT = re.compile("[\0\udc80-\udcff]")


class TextFile:
    """The part of a file that has been read so far, with any BOM removed and with "\\n" at the ends of lines."""

    def __init__(self, path: str) -> None:
        self.name = "standard input" if path == "-" else path
        self.text, self.is_whole = "", False
        try:
            source = sys.stdin.fileno() if path == "-" else path
            self._file = open(source, encoding="utf-8-sig", errors="surrogateescape", closefd=path != "-")  # noqa: SIM115
        except OSError as error:
            raise Error(f"cannot read the text {path}: {error.strerror}") from None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._file.close()

    def read_more(self) -> None:
        """Doubles the length of `text`, if the file is that long."""
        wanted = max(len(self.text), _FIRST_READ)
        more = self._file.read(wanted)
        self.text += more
        self.is_whole = len(more) < wanted
        if found := _NOT_TEXT.search(self.text):
            byte = found[0].encode(errors="surrogateescape").hex()
            place = f"{self.name}:{self.line_at(found.start())}"
            raise Error(f"{place}: found the byte 0x{byte}, so this is not UTF-8 text; save the file as UTF-8")
        if self.is_whole and not self.text.strip():
            raise Error(f"{self.name} has no text")

    def line_at(self, offset: int) -> int:
        return self.text.count("\n", 0, offset) + 1


@dataclass(frozen=True)
class Sample:
    """The windows of tokens that a model will read."""

    file: str
    context: int
    windows: list[list[int]]
    is_whole_text: bool
    # The line on which the last window ends, if the tokenizer can tell.
    last_line: int | None
    # How many tokens of the file's earlier windows are not in this sample.
    skipped: int = 0

    @property
    def tokens(self) -> int:
        return sum(map(len, self.windows))

    def split(self, count: int) -> tuple[list[list[int]], "Sample"]:
        """Returns the first `count` windows, and the rest as a sample."""
        first = self.windows[:count]
        return first, replace(self, windows=self.windows[count:], skipped=sum(map(len, first)))

    def __str__(self) -> str:
        if self.is_whole_text:
            part = f"all of {self.file}"
        else:
            part = f"{self.file} up to line {self.last_line:,}" if self.last_line else f"the start of {self.file}"
        if self.skipped:
            part = f"{part.removeprefix('all of ')}, after its first {counted(self.skipped, 'token')}"
        windows, last = counted(len(self.windows), "window"), len(self.windows[-1])
        if len(self.windows) > 1:
            windows += f" of {self.context:,}" + f", the last of {last:,}" * (last < self.context)
        return f"{counted(self.tokens, 'token')} in {windows}, from {part}"


def cut(file: TextFile, tokenizer: Any, *, context: int, tokens: int, has_suffix: bool, is_uniform: bool) -> Sample:
    """Cuts the start of the file into windows that do not overlap, and that have at most `tokens` tokens in all.

    Each window starts with the special tokens that the tokenizer puts before a text. With `has_suffix`, it ends with
    those that the tokenizer puts after a text. With `is_uniform`, a short window is left out unless it is the only one.
    """
    while True:
        encoding = tokenizer(file.text, return_special_tokens_mask=True, truncation=False, verbose=False)
        if file.is_whole or len(encoding.input_ids) >= tokens + _UNSETTLED_TOKENS:
            break
        file.read_more()
    ids, is_added = encoding.input_ids, encoding.special_tokens_mask
    start, end = len(list(takewhile(bool, is_added))), len(ids) - len(list(takewhile(bool, reversed(is_added))))
    prefix, suffix = ids[:start], ids[end:] if has_suffix else []
    added = len(prefix) + len(suffix)
    if start < end and min(context, tokens) <= added:
        raise Error(f"the tokenizer adds {added} tokens to each window, so --context and --tokens must be larger")

    windows: list[list[int]] = []
    while (taken := min(min(context, tokens) - added, end - start)) > 0:
        # A single token has no context from which a model could predict it.
        if added + taken < (context if is_uniform and windows else 2):
            break
        windows.append([*prefix, *ids[start : start + taken], *suffix])
        start, tokens = start + taken, tokens - added - taken
    if not windows:
        raise Error(f"{file.name} is too short: it has {counted(max(end - start, 0), 'token')}; give a longer text")
    last_line = file.line_at(encoding.token_to_chars(start - 1).start) if encoding.is_fast else None
    return Sample(file.name, context, windows, file.is_whole and start == end, last_line)
