"""SVG lines and bars, drawn by pygal, that a page can stretch to any size.

The SVG has no labels, because they would stretch too. The templates add the labels, and the style
sheet sets the colors.
"""

import sys
from collections.abc import Iterable, Sequence
from typing import Any

import pygal
from markupsafe import Markup
from pygal.view import Box

# pygal adds an import hook for its maps, of a kind that Python no longer supports.
sys.meta_path[:] = [hook for hook in sys.meta_path if type(hook).__module__ != pygal.__name__]

type Polyline = Sequence[tuple[float, float | None]]
"""Points with x and y from 0 to 100. A y of None breaks the line."""

_CANVAS_SIZE = 1000 * (1 + 2 * Box.margin)
# pygal pads its plot on every side, and this view box crops the padding.
_VIEW_BOX = f"{1000 * Box.margin:g} {1000 * Box.margin:g} 1000 1000"
_BASE_OPTIONS = {
    "width": _CANVAS_SIZE,
    "height": _CANVAS_SIZE,
    "margin": 0,
    "show_legend": False,
    "show_x_labels": False,
    "show_y_labels": False,
    "css": (),
    "js": (),
    "disable_xml_declaration": True,
}


def draw_polylines(lines: Iterable[Polyline], *, filled: bool = False) -> Markup:
    """Return an SVG in which the line at index N has the CSS class `color-N`."""
    chart = pygal.XY(
        xrange=(0, 100),
        range=(0, 100),
        show_dots=False,
        allow_interruptions=True,
        fill=filled,
        strict=True,
        **_BASE_OPTIONS,
    )
    for line in lines:
        chart.add(None, line)
    return _render_chart(chart)


def draw_stacked_bars(layers: Iterable[Sequence[int]], y_max: int) -> Markup:
    chart = pygal.StackedBar(range=(0, y_max), **_BASE_OPTIONS)
    for layer in layers:
        chart.add(None, layer)
    return _render_chart(chart)


def _render_chart(chart: Any) -> Markup:
    chart.add_xml_filter(_strip_non_shape_elements)
    return Markup(chart.render(is_unicode=True))


def _strip_non_shape_elements(svg: Any) -> Any:
    """Remove pygal's text, and its script and styles, which the content security policy blocks."""
    svg[:] = svg.findall("./g/g[@class='plot']/g[@class]")
    for parent in svg.iter("g"):
        parent[:] = [child for child in parent if child.tag != "desc"]
    svg.attrib.clear()
    svg.attrib.update({"viewBox": _VIEW_BOX, "preserveAspectRatio": "none", "overflow": "visible"})
    return svg
