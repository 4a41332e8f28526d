"""Draws ratios as strips of dots on a logarithmic axis, in SVG."""

import math
from collections.abc import Iterator, Sequence
from html import escape
from typing import NamedTuple

_WIDTH, _LEFT, _RIGHT, _TOP, _MARGIN = 760, 170, 690, 76, 16
_PITCH, _GAP = 24, 12
_TICKS = (0.125, 0.25, 0.5, 0.67, 0.8, 1, 1.25, 1.5, 2, 3, 4, 6, 8, 16)

# The chart has its own background, since an image cannot know the colour of the page that shows it.
_STYLE = """
text { font: 13px system-ui, sans-serif; fill: #1f2328 }
.title { font-size: 15px } .title, .strong { font-weight: 600 } .quiet { fill: #59636e }
.page { fill: #fff } .grid { stroke: #dfe3e8 } .parity { stroke: #59636e; stroke-width: 1.5 }
.win { fill: #0969da } .loss { fill: #d1570a } circle { fill-opacity: .65 }
.mean { stroke: #1f2328; stroke-width: 2.5 }
@media (prefers-color-scheme: dark) {
  text { fill: #f0f6fc } .quiet { fill: #9198a1 }
  .page { fill: #0d1117 } .grid { stroke: #2a313c } .parity { stroke: #9198a1 }
  .win { fill: #58a6ff } .loss { fill: #f0883e } .mean { stroke: #f0f6fc }
}
"""


class Strip(NamedTuple):
    section: str
    label: str
    ratios: Sequence[float]
    mean: float


class _Axis(NamedTuple):
    least: float
    most: float

    def x(self, ratio: float) -> float:
        return _LEFT + (_RIGHT - _LEFT) * math.log(ratio / self.least) / math.log(self.most / self.least)


def _text(x: float, y: float, words: str, style: str, anchor: str = "start") -> str:
    return f'<text class="{style}" x="{x:.1f}" y="{y:.1f}" text-anchor="{anchor}">{escape(words, quote=False)}</text>'


def _upright(x: float, top: float, bottom: float, style: str) -> str:
    return f'<line class="{style}" x1="{x:.1f}" x2="{x:.1f}" y1="{top:.1f}" y2="{bottom:.1f}"/>'


def _grid(axis: _Axis, bottom: float) -> Iterator[str]:
    for tick in _TICKS:
        if axis.least <= tick <= axis.most:
            yield _upright(axis.x(tick), _TOP, bottom, "parity" if tick == 1 else "grid")
            yield _text(axis.x(tick), bottom + 18, f"{tick:g}", "strong" if tick == 1 else "quiet", "middle")


def _strip(strip: Strip, axis: _Axis, y: float) -> Iterator[str]:
    yield _text(_LEFT - 10, y + 4, strip.label, "quiet", "end")
    for rank, ratio in enumerate(sorted(strip.ratios)):
        lift = (0, 4, -4)[rank % 3]  # Neighbours would hide each other.
        yield f'<circle class="{"loss" if ratio < 1 else "win"}" cx="{axis.x(ratio):.1f}" cy="{y + lift:.1f}" r="3.5"/>'
    yield _upright(axis.x(strip.mean), y - 9, y + 9, "mean")
    yield _text(_WIDTH - _MARGIN, y + 4, f"{strip.mean:.2f}", "strong", "end")


def draw(title: str, strips: Sequence[Strip]) -> str:
    ratios = [ratio for strip in strips for ratio in strip.ratios]
    axis = _Axis(min(0.8, *ratios) / 1.04, max(1.25, *ratios) * 1.04)
    marks, bottom, section = [], _TOP - _GAP, None
    for strip in strips:
        if strip.section != section:
            bottom, section = bottom + _GAP, strip.section
            marks.append(_text(_MARGIN, bottom + _PITCH / 2 + 4, section, "strong"))
        marks += _strip(strip, axis, bottom + _PITCH / 2)
        bottom += _PITCH
    height = bottom + 2 * _MARGIN
    legend = "A dot is a problem, and a bar is its group's geometric mean. Right of 1, Kernwright is faster."
    elements = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{_WIDTH}" height="{height}" viewBox="0 0 {_WIDTH} {height}">',
        f"<title>{escape(title, quote=False)}</title>",
        f"<style>{_STYLE}</style>",
        f'<rect class="page" width="{_WIDTH}" height="{height}" rx="6"/>',
        _text(_MARGIN, 28, title, "title"),
        _text(_MARGIN, 48, legend, "quiet"),
        _text(_WIDTH - _MARGIN, _TOP - 6, "mean", "quiet", "end"),
        *_grid(axis, bottom),
        *marks,
        "</svg>",
    ]
    return "\n".join(elements) + "\n"
