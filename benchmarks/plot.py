"""Draws the table of rates from GPU to GPU in docs/performance.md as docs/images/performance.svg."""

import html
import itertools
from pathlib import Path

DOCS = Path(__file__).resolve().parents[1] / "docs"
COLOURS = ("#2a6fdb", "#e08a1e", "#8a8f98", "#4a9b6e", "#9b4f96")
LEFT, WIDTH, BAR, GAP = 250, 420, 16, 14


def gpu_table() -> list[list[str]]:
    lines = (DOCS / "performance.md").read_text().splitlines()
    from_header = itertools.dropwhile(lambda line: not line.startswith("| GPU to GPU over TCP"), lines)
    rows = itertools.takewhile(lambda line: line.startswith("|"), from_header)
    return [[cell.strip() for cell in row.strip("|").split("|")] for row in rows if "---" not in row]


def text(x: float, y: float, words: str, anchor: str = "start") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" text-anchor="{anchor}">{html.escape(words)}</text>'


def main() -> None:
    header, *rows = gpu_table()
    rates = [[float(cell.split()[0]) if cell else None for cell in row[1 : 1 + len(COLOURS)]] for row in rows]
    scale = WIDTH / max(rate for row in rates for rate in row if rate)
    shapes, y = [text(16, 24, header[0])], 40
    for row, figures in zip(rows, rates, strict=True):
        shapes.append(text(LEFT - 8, y + 12, row[0], "end"))
        for name, colour, rate in zip(header[1:], COLOURS, figures, strict=False):
            if rate is not None:
                shapes.append(f'<rect x="{LEFT}" y="{y}" width="{rate * scale:.0f}" height="14" fill="{colour}"/>')
                shapes.append(text(LEFT + rate * scale + 6, y + 12, f"{rate:g} {name}"))
                y += BAR
        y += GAP
    (DOCS / "images" / "performance.svg").write_text(
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{LEFT + WIDTH + 110}" height="{y}" font-family="sans-serif" '
        'font-size="13">\n<rect width="100%" height="100%" fill="#fff"/>\n' + "\n".join(shapes) + "\n</svg>\n"
    )


if __name__ == "__main__":
    main()
