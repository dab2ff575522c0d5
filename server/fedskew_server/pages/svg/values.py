"""Plotly's labels, colours and number formats, as matplotlib takes them."""

import html
import re

POINTS = 0.75
"""In a pixel."""

_LONGEST_LABEL = 48

Colour = str | tuple[float, float, float, float]


def legible(text: str) -> str:
    """XML cannot hold control characters, even escaped."""
    return "".join(letter if letter.isprintable() else " " for letter in text)


def label(text: str, longest: int = _LONGEST_LABEL) -> str:
    """Undoes `plain`. A long one loses its middle, as names tend to differ at their ends."""
    text, half = legible(html.unescape(text)), longest // 2
    return text if len(text) <= longest else f"{text[:half]}…{text[1 - half :]}"


def colour(css: str) -> Colour:
    if not css.startswith("rgba("):
        return css
    red, green, blue, alpha = map(float, re.findall(r"[\d.]+", css))
    return red / 255, green / 255, blue / 255, alpha


def formatted(value: float, form: str) -> str:
    """`form` is d3's, where r is significant digits and ~ drops trailing zeros."""
    if not form:
        return f"{value:z,.10g}"
    digits, kind = int(form.strip(".~%fr")), form[-1]
    if kind == "r":
        return f"{float(f'{value:.{digits}g}'):z,.10g}"
    text = f"{value:z.{digits}{kind}}"
    return re.sub(r"\.?0+(?=%?$)", "", text) if "~" in form and digits else text
