"""The plot of Dataskew against Hellinger distance, as a small SVG."""

import math

WIDTH, HEIGHT = 640, 380
LEFT, RIGHT, TOP, BOTTOM = 60, 620, 20, 330
X_TICKS = [0, 0.2, 0.4, 0.6, 0.8]
Y_TICKS = [0.05, 0.1, 0.2, 0.5, 1, 2, 5, 10]
STYLES = ['fill="none" stroke="#ee7733"', 'fill="#0077bb"']


def scatter(hellinger: list[float], series: dict[str, list[float]]) -> str:
    shapes = ['<rect width="100%" height="100%" fill="white"/>']
    for tick in Y_TICKS:
        shapes.append(f'<path d="M{LEFT} {_y(tick):.0f}H{RIGHT}" stroke="#ddd"/>')
        shapes.append(_text(LEFT - 8, _y(tick) + 4, f"{tick:g}", "end"))
    shapes += [_text(_x(tick), BOTTOM + 18, f"{tick:g}", "middle") for tick in X_TICKS]
    shapes.append(_text(340, HEIGHT - 10, "True Hellinger distance, mean over clients", "middle"))
    shapes.append(f'<g transform="rotate(-90)">{_text(-175, 18, "Dataskew", "middle")}</g>')
    for row, ((name, values), style) in enumerate(zip(series.items(), STYLES, strict=True)):
        shapes += [_dot(_x(x), _y(y), style) for x, y in zip(hellinger, values, strict=True)]
        shapes += [_dot(90, 34 + 18 * row, style), _text(100, 38 + 18 * row, name, "start")]
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{HEIGHT}" '
        f'font-family="sans-serif" font-size="13">\n' + "\n".join(shapes) + "\n</svg>\n"
    )


def _x(distance: float) -> float:
    return LEFT + 10 + (RIGHT - LEFT - 10) * distance / 0.85


def _y(dataskew: float) -> float:
    return BOTTOM - (BOTTOM - TOP) * math.log(dataskew / Y_TICKS[0], Y_TICKS[-1] / Y_TICKS[0])


def _dot(x: float, y: float, style: str) -> str:
    return f'<circle cx="{x:.1f}" cy="{y:.1f}" r="3.5" {style}/>'


def _text(x: float, y: float, text: str, anchor: str) -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" text-anchor="{anchor}">{text}</text>'
