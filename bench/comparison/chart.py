"""The rates as an SVG chart. It has no background, and its colours stand out from both white and black."""

from html import escape

from .contenders import FLOOR, SPROCKET
from .markdown import label
from .results import Results
from .rows import ROWS

_TEXT = "#737b85"
_COLOURS = {SPROCKET: "#e8590c", FLOOR: "none"}
_APACHE_COLOUR = "#3f8ad8"
_WIDTH = 880
_BARS_AT = 110
_LONGEST_BAR = 490
_LINE = 20


def draw(results: Results) -> str:
    """Each row has its own scale."""
    shapes, y = [], 0
    for name, row in ROWS.items():
        rates = {s: rate for s in results.samples.get(name, {}) if (rate := results.median(name, s, "per_s"))}
        apache = results.best_apache(name, "per_s")
        if row.is_paced or apache is None:
            continue
        y += _LINE + 8
        shapes.append(_text(0, y, f"{row.title.replace('`', '')}: messages a second", 'font-weight="bold"'))
        for server, rate in rates.items():
            y += _LINE
            length, colour = rate / max(rates.values()) * _LONGEST_BAR, _COLOURS.get(server, _APACHE_COLOUR)
            paint = f'fill="{colour}" stroke="{_TEXT if server == FLOOR else colour}"'
            ratio = f" · {rate / rates[apache]:.1f} × Apache" if server == SPROCKET else ""
            shapes += [
                _text(_BARS_AT - 8, y, label(server), 'text-anchor="end"'),
                f'<rect x="{_BARS_AT}" y="{y - 11}" width="{length:.1f}" height="13" rx="2" {paint}/>',
                _text(round(_BARS_AT + length + 8), y, f"{rate:,.0f}{ratio} · {results.flush_mode(name, server)}"),
            ]
    size = f'width="{_WIDTH}" height="{y + 12}" viewBox="0 0 {_WIDTH} {y + 12}"'
    opening = f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="13" fill="{_TEXT}">'
    return "\n".join([opening, "<title>Messages a second on one core</title>", *shapes, "</svg>", ""])


def _text(x: int, y: int, words: str, style: str = "") -> str:
    return f'<text x="{x}" y="{y}"{style and " "}{style}>{escape(words)}</text>'
