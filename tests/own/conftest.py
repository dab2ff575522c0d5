import numpy as np
import pandas as pd
import pytest


@pytest.fixture(scope="session")
def clinics():
    """Three tables in which a high marker means ill. The clinics differ in their patients' age."""
    rng, frames = np.random.default_rng(0), {}
    for name, age in (("east", 40), ("north", 55), ("west", 70)):
        ill = rng.random(120) < 0.4
        frames[name] = pd.DataFrame(
            {
                "age": rng.normal(age, 8, 120).round().astype(int),
                "marker": (rng.normal(200, 10, 120) + 50 * ill).round(2),
                "dose": np.where(rng.random(120) < 0.1, np.nan, rng.random(120).round(2)),
                "smoker": rng.choice(["never", "once", "still"], 120),
                "outcome": np.where(ill, "ill", "well"),
            }
        )
    return frames
