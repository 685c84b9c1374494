"""The README's chart: a bar for each lead over Kafka, on a logarithmic scale."""

import math
from html import escape

from sidebyside.targets import Lead

WIDTH, ROW, TOP = 760, 22, 58
# Where a bar for 1 would end, and the width of a factor of ten.
PAR, DECADE = 360, 140
AHEAD, BEHIND, INK, GRID = "#1f7a8c", "#bf5b3f", "#24292f", "#d0d7de"


def svg(leads: list[Lead], kafka_version: str) -> str:
    bottom = TOP + ROW * len(leads)
    title = f"How many times better than Kafka {kafka_version}"
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {bottom + 14}" role="img"'
        f' font-family="system-ui, sans-serif" font-size="13" fill="{INK}">',
        f"<title>{escape(title)}</title>",
        '<rect width="100%" height="100%" rx="6" fill="#fff"/>',
        f'<text x="14" y="24" font-size="15" font-weight="600">{escape(title)}</text>',
    ]
    for factor in (1, 3, 10, 30, 100):
        x, stroke = _place(factor), INK if factor == 1 else GRID
        parts.append(f'<path d="M{x} {TOP - 4}V{bottom}" stroke="{stroke}"/>')
        name = "Kafka" if factor == 1 else f"{factor}&#215;"
        parts.append(f'<text x="{x}" y="{TOP - 10}" text-anchor="middle">{name}</text>')
    for index, lead in enumerate(leads):
        parts += _bar(lead, TOP + ROW * index)
    return "\n".join([*parts, "</svg>\n"])


def _bar(lead: Lead, y: int) -> list[str]:
    left, right = sorted((PAR, _place(lead.chiplog)))
    colour = AHEAD if lead.chiplog >= 1 else BEHIND
    value = f"{lead.chiplog:.{0 if lead.chiplog >= 10 else 1}f}&#215;"
    return [
        f'<text x="14" y="{y + 14}">{escape(lead.label)}</text>',
        f'<rect x="{left}" y="{y + 2}" width="{right - left}" height="16" fill="{colour}"/>',
        f'<text x="{right + 6}" y="{y + 14}">{value}</text>',
    ]


def _place(factor: float) -> int:
    return round(min(max(PAR + DECADE * math.log10(factor), PAR - 70), WIDTH - 50))
