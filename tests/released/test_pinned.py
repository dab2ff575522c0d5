"""Every strategy, both compressions, a measurement and a recommendation, against 0.1.0's."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from tests.released import pinned
from tests.stored.test_stored import cut_to


@pytest.mark.slow
@pytest.mark.timeout(900)
def test_results_and_events_are_those_of_the_release(released, tmp_path):
    command = [sys.executable, "-P", Path(pinned.__file__), tmp_path / "old"]
    old = json.loads(subprocess.check_output(command, env=released))
    new = json.loads(json.dumps(pinned.run_all(tmp_path / "new")))
    assert old["version"] == "0.1.0"
    assert len({result.get("model_sha256") for result in old["results"].values()}) > 30
    for name, result in old["results"].items():
        assert cut_to(result, new[name]) == result, name
