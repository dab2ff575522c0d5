"""A split drawn as stacked bars: one a client, one colour a class."""

import colorsys
import re
from html import escape

from fedskew.lab.partition.spec import Manifest

_COLOURS = [
    *("#4477aa", "#ee7733", "#228833", "#cc3311", "#aa3377"),
    *("#66ccee", "#ccbb44", "#999999", "#332288", "#ee99aa"),
]
_LEFT, _TOP, _BARS, _PITCH, _LEGEND = 90, 44, 520, 22, 20


def colour(number: int) -> str:
    if number < len(_COLOURS):
        return _COLOURS[number]
    rgb = colorsys.hls_to_rgb(number * 0.618 % 1, 0.55, 0.55)
    return "#" + bytes(round(255 * level) for level in rgb).hex()


def caption(manifest: Manifest) -> str:
    settings = manifest.split.model_dump(
        exclude_none=True, exclude={"scheme", "clients", "min_train", "min_test"}
    )
    described = ", ".join(f"{name} {value}" for name, value in settings.items())
    return f"{manifest.source}: {manifest.split.scheme} ({described})"


def svg(manifest: Manifest) -> str:
    scale = _BARS / max(sum(client.train) for client in manifest.clients.values())
    shapes = [_text(10, 22, f"Training rows by class. {caption(manifest)}")]
    for row, (name, client) in enumerate(manifest.clients.items()):
        x, y = float(_LEFT), _TOP + row * _PITCH
        shapes.append(_text(10, y + 13, name))
        for number, count in enumerate(client.train):
            if count:
                tip = f"{manifest.classes[number]}: {count:,}"
                shapes.append(_box(x, y, count * scale, number, tip))
                x += count * scale
        shapes.append(_text(x + 5, y + 13, f"{sum(client.train):,}"))
    legend = manifest.classes if len(manifest.classes) <= _LEGEND else []
    for number, name in enumerate(legend):
        x, y = _LEFT + _BARS + 70, _TOP + number * _PITCH
        shapes += [_box(x, y, 17, number, name), _text(x + 23, y + 13, name[:20])]
    width, height = _LEFT + _BARS + 240, _TOP + _PITCH * max(len(manifest.clients), len(legend)) + 8
    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" '
            f'viewBox="0 0 {width} {height}" font-family="sans-serif" font-size="13">',
            '<rect width="100%" height="100%" fill="white"/>',
            *shapes,
            "</svg>\n",
        ]
    )


def _box(x: float, y: float, width: float, number: int, tip: str) -> str:
    return (
        f'<rect x="{x:.1f}" y="{y}" width="{width:.1f}" height="17" fill="{colour(number)}">'
        f"<title>{_escaped(tip)}</title></rect>"
    )


def _text(x: float, y: float, text: str) -> str:
    return f'<text x="{x:.1f}" y="{y}">{_escaped(text)}</text>'


def _escaped(text: str) -> str:
    return escape(re.sub(r"[\x00-\x1f]", " ", text))  # XML has no way to write most of these.
