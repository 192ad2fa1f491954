"""Users' text, made safe for a terminal and for a notebook."""

import re
from collections.abc import Iterable
from html import escape

# Controls, the halves of a name that is not valid Unicode, and marks that reorder what follows.
_UNSAFE = re.compile(r"[\x00-\x1f\x7f-\x9f\ud800-\udfff\u2028-\u202e\u2066-\u2069]")


def printable(name: object) -> str:
    """Return a name on one line, with what a terminal would obey spelt as Python spells it."""
    return _UNSAFE.sub(lambda match: ascii(match[0])[1:-1], str(name))


def printable_lines(message: object) -> str:
    """The same for a message, whose line breaks stay."""
    return "\n".join(map(printable, str(message).split("\n")))


def html_table(caption: str, rows: Iterable[tuple[str, object]]) -> str:
    """Return named values as a table for a notebook."""

    def cell(tag: str, value: object) -> str:
        # Notebooks would set whatever lies between two dollars as mathematics.
        text = escape(printable(value)).replace("$", "<span>$</span>")
        return f'<{tag} style="text-align: left">{text}</{tag}>'

    body = "".join(f"<tr>{cell('th', name)}{cell('td', value)}</tr>" for name, value in rows)
    return f"<table>{cell('caption', caption)}{body}</table>"
