"""Draws bar charts as one SVG, a panel above a panel. Its card reads on a light or dark page."""

from collections.abc import Sequence
from html import escape

from benchmarks.rows import Bar, number

WIDTH, MARGIN, LABELS, LONGEST = 720, 24, 190, 420
LINE, HEADING = 26, 44
GOLD, GREY, INK, FAINT = "#d9a21b", "#b6bdc7", "#1f2328", "#59636e"


def draw(bars: Sequence[Bar]) -> str:
    shapes, y = [], 0
    for panel in dict.fromkeys(bar.panel for bar in bars):
        shown = sorted((bar for bar in bars if bar.panel == panel), key=lambda bar: -bar.value)
        y += HEADING
        shapes.append(_text(MARGIN, y - 10, panel, f'fill="{INK}" font-size="15"', bold=True))
        for bar in shown:
            left, length = MARGIN + LABELS, max(2, round(LONGEST * bar.value / shown[0].value))
            ink = f'fill="{INK if bar.ours else FAINT}"'
            shapes += [
                _text(left - 10, y + 17, bar.label, f'{ink} text-anchor="end"', bar.ours),
                f'<rect x="{left}" y="{y + 3}" width="{length}" height="19" rx="2" '
                f'fill="{GOLD if bar.ours else GREY}"/>',
                _text(left + length + 8, y + 17, number(bar.value), ink, bar.ours),
            ]
            y += LINE
    height = y + MARGIN
    lines = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{height}" role="img" '
        f'viewBox="0 0 {WIDTH} {height}" font-family="system-ui, sans-serif" font-size="13">',
        "<title>Goldcage beside its baselines, on HumanEval</title>",
        f'<rect x="0.5" y="0.5" width="{WIDTH - 1}" height="{height - 1}" rx="8" '
        'fill="#fff" stroke="#d1d9e0"/>',
        *shapes,
        "</svg>\n",
    ]
    return "\n".join(lines)


def _text(x: int, y: int, words: str, style: str, bold: bool) -> str:
    weight = ' font-weight="600"' if bold else ""
    return f'<text x="{x}" y="{y}" {style}{weight}>{escape(words)}</text>'
