"""One axis of a figure: where its values lie, and how it is labelled."""

import math
from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime
from typing import Any

from matplotlib import dates, ticker
from matplotlib.axes import Axes

from fedskew_server.pages.svg.values import POINTS, formatted, label

_LETTERS_ACROSS = 80


class Scale:
    def __init__(
        self, axes: Axes, name: str, settings: Mapping[str, Any], traces: Sequence[dict[str, Any]]
    ) -> None:
        """`name` is x or y."""
        self._axes, self._name, self._settings = axes, name, settings
        self._axis = axes.xaxis if name == "x" else axes.yaxis
        words = [v for trace in traces for v in trace.get(name, ()) if isinstance(v, str)]
        self._type = settings.get("type", "category" if words else "linear")
        self._categories = {word: at for at, word in enumerate(dict.fromkeys(words))}
        if self._type == "log":
            self._set(scale="log")

    def places(self, values: Iterable[Any]) -> list[float]:
        if self._type == "category":
            return [self._categories[value] for value in values]
        if self._type == "date":
            return [dates.date2num(datetime.fromisoformat(value)) for value in values]
        return [math.nan if value is None else value for value in values]

    def finish(self) -> None:
        """Once all is drawn, as the range depends on it."""
        settings = self._settings
        self._set(label=label(settings.get("title", {}).get("text", ""), 80))
        self._set(lim=(limits := self._range()))
        self._ticks()
        self._set(lim=limits)  # Naming ticks widens the axis to take them all in.
        if font := settings.get("tickfont"):
            self._axis.set_tick_params(labelsize=POINTS * font["size"])
        self._axis.grid(settings.get("showgrid", True))
        if not settings.get("showticklabels", True):
            self._axis.set_ticks([])
        if "scaleanchor" in settings:
            self._axes.set_aspect("equal")

    def _range(self) -> tuple[float, float]:
        settings, (low, high) = self._settings, self._axis.get_view_interval()
        if "range" in settings:
            low, high = (10**end if self._type == "log" else end for end in settings["range"])
        elif self._type == "category" and self._categories:
            low, high = -0.5, len(self._categories) - 0.5
        elif settings.get("rangemode") == "tozero":
            least, most = self._axis.get_data_interval()
            low, high = (0, max(high, 1.04 * most)) if least >= 0 else (low, max(high, 0))
        return (high, low) if settings.get("autorange") == "reversed" else (low, high)

    def _ticks(self) -> None:
        settings, axis = self._settings, self._axis
        axis.set_minor_locator(ticker.NullLocator())
        if "ticktext" in settings:
            self._name_ticks(settings["tickvals"], settings["ticktext"])
        elif self._type == "category":
            self._name_ticks(list(self._categories.values()), list(self._categories))
        elif self._type == "date":
            axis.set_major_locator(locator := dates.AutoDateLocator())
            axis.set_major_formatter(dates.ConciseDateFormatter(locator))
        else:
            axis.set_major_locator(self._locator())
            axis.set_major_formatter(lambda at, _: formatted(at, settings.get("tickformat", "")))

    def _locator(self) -> ticker.Locator:
        round_steps = ticker.MaxNLocator("auto", steps=[1, 2, 5, 10])
        if self._type != "log":
            step = self._settings.get("dtick")
            return ticker.MultipleLocator(step) if step else round_steps
        low, high = self._axis.get_view_interval()
        if high < 5 * low:
            return round_steps
        return ticker.LogLocator(subs=(1, 2, 5) if high < 1000 * low else (1,))

    def _name_ticks(self, places: Sequence[float], names: Sequence[str]) -> None:
        texts = list(map(label, names))
        crowded = len(texts) * max(map(len, texts), default=0) > _LETTERS_ACROSS
        if self._name == "x" and crowded:
            angle = 40 if len(texts) <= 20 else 90
            self._axis.set_ticks(
                places, texts, rotation=angle, ha="right", va="center", rotation_mode="anchor"
            )
        else:
            self._axis.set_ticks(places, texts)

    def _set(self, **settings: Any) -> None:
        self._axes.set(**{self._name + key: value for key, value in settings.items()})
