import os
from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def test_data():
    if "FEDSKEW_TEST_DATA" not in os.environ:
        pytest.skip("FEDSKEW_TEST_DATA is unset, so there is no real data to test on")
    return Path(os.environ["FEDSKEW_TEST_DATA"])
