"""Made-up hospitals for a demonstration. One of them has a fault, and one a real difference."""

from pathlib import Path

import numpy as np
import pandas as pd

LABEL = "readmitted"
_ROWS = {"alder": 520, "birch": 300, "cedar": 410, "elm": 140, "maple": 460, "willow": 90}
_IN_MICROMOLES, _MICROMOLES_A_UNIT = "cedar", 88.4
_READMITS_MORE = "maple"


def write_hospitals(folder: Path, seed: int) -> None:
    rng = np.random.default_rng(seed)
    folder.mkdir(parents=True, exist_ok=True)
    for name, rows in _ROWS.items():
        age, kidneys, pressure = rng.normal(size=(3, rows))
        diabetes, female = rng.random((2, rows)) < [[0.3], [0.5]]
        log_odds = 0.8 * age + 0.9 * kidneys - 0.3 * pressure + 0.7 * diabetes - 0.9
        log_odds += 1.1 * (name == _READMITS_MORE)
        creatinine = np.exp(0.25 * kidneys)
        columns = {
            "age": (68 + 9 * age).round().astype(int),
            "sex": np.where(female, "F", "M"),
            "diabetes": np.where(diabetes, "yes", "no"),
            "systolic": (135 + 18 * pressure).round().astype(int),
            "creatinine": (
                creatinine * (_MICROMOLES_A_UNIT if name == _IN_MICROMOLES else 1)
            ).round(2),
            LABEL: np.where(rng.logistic(size=rows) < log_odds, "yes", "no"),
        }
        pd.DataFrame(columns).to_csv(folder / f"{name}.csv", index=False)
