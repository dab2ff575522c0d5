"""The pairs of units that sites commonly mix up."""

import re
from dataclasses import dataclass, replace

from fedskew_common.stats.arrays import Floats


@dataclass(frozen=True)
class Conversion:
    factor: float
    offset: float = 0
    between: str = ""
    names: str = ""
    """A pattern for the names of the columns that are measured so."""

    def __call__(self, values: Floats) -> Floats:
        return values * self.factor + self.offset

    def inverse(self) -> "Conversion":
        return replace(self, factor=1 / self.factor, offset=-self.offset / self.factor + 0)

    def suits(self, column: str) -> bool:
        return bool(self.names and re.search(self.names, column, re.IGNORECASE))

    def __str__(self) -> str:
        verb = "multiplying" if self.factor > 1 else "dividing"
        scaled = f"{verb} by {max(self.factor, 1 / self.factor):,.7g}"
        moved = f"{'adding' if self.offset > 0 else 'subtracting'} {abs(self.offset):.5g}"
        steps = " and ".join([scaled] * (self.factor != 1) + [moved] * bool(self.offset))
        return f"{steps} (as between {self.between})" if self.between else steps


TENS = [Conversion(10.0**power) for power in (*range(-9, 0), *range(1, 10))]
_NAMED = [
    Conversion(2.20462, 0, "kilograms and pounds", "weight|mass"),
    Conversion(2.54, 0, "inches and centimetres", "height|length|waist"),
    Conversion(3.28084, 0, "metres and feet", "height|length"),
    Conversion(39.3701, 0, "metres and inches", "height|length"),
    Conversion(7.50062, 0, "kPa and mmHg", "press|bp|pa?c?o2"),
    Conversion(17.1, 0, "mg/dL and \N{MICRO SIGN}mol/L of bilirubin", "bili"),
    Conversion(18.016, 0, "mmol/L and mg/dL of glucose", "gl[uy][ck]"),
    Conversion(38.67, 0, "mmol/L and mg/dL of cholesterol", "chol|[hl]dl"),
    Conversion(88.4, 0, "mg/dL and \N{MICRO SIGN}mol/L of creatinine", "[ck]rea"),
    Conversion(88.57, 0, "mmol/L and mg/dL of triglycerides", "trig"),
    Conversion(1.8, 32, "degrees Celsius and Fahrenheit", "temp"),
    Conversion(1, 273.15, "degrees Celsius and kelvin", "temp"),
    Conversion(10.929, -23.5, "% and mmol/mol of HbA1c", "a1c"),
]
_TIMES = [
    Conversion(7, 0, "weeks and days"),
    Conversion(12, 0, "years and months", "^age"),
    Conversion(24, 0, "days and hours"),
    Conversion(30.4375, 0, "months and days"),
    Conversion(60, 0, "hours and minutes"),
    Conversion(365.25, 0, "years and days", "^age"),
]
OF_TIME = [*_TIMES, *map(Conversion.inverse, _TIMES)]
KNOWN = [*TENS, *_NAMED, *map(Conversion.inverse, _NAMED), *OF_TIME]
