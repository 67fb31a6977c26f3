"""Undoes what a terminal, a mail or a web page does to a program's output."""

import html
import re

_COLOUR = re.compile(r"\x1b\[[\d;?]{0,30}[A-Za-z]")
_QUOTATION = re.compile(r"^(?:[ \t]{0,8}>){1,20}", re.MULTILINE)
_MARKDOWN_ESCAPE = re.compile(r"\\([_*\[\]()#|'<>.+-])")
_LINE_BREAK_TAG = re.compile(r"<br ?/?>")
_ENTITY = re.compile(r"&(?:nbsp|gt|lt|amp|quot|#\d{2,3});")


def as_printed(text: str) -> str:
    """`text` line for line, without colours, a reply's `>`, or Markdown's and HTML's escapes."""
    text = _ENTITY.sub(lambda entity: html.unescape(entity[0]).replace("\n", " "), text)
    text = _LINE_BREAK_TAG.sub("", _COLOUR.sub("", text)).replace("\N{NO-BREAK SPACE}", " ")
    return _QUOTATION.sub("", _MARKDOWN_ESCAPE.sub(r"\1", text))
