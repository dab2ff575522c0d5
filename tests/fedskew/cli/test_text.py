"""Users' text on its way to a terminal or into a redirected file."""

import os
import subprocess
import sys

import pytest

from fedskew_common.task.schema import load_task

pytestmark = pytest.mark.slow

BANDS = ["\N{GREATER-THAN OR EQUAL TO}70 år", "red\x1b[31m\x9b"]


def test_a_redirected_task_is_utf_8_and_its_names_command_no_terminal(tmp_path):
    def run(*arguments, encoding):
        command = [sys.executable, "-m", "fedskew", *arguments]
        environment = os.environ | {"PYTHONIOENCODING": encoding}
        return subprocess.check_output(command, cwd=tmp_path, env=environment)

    rows = [f"{band},{row % 3}" for row, band in enumerate(BANDS * 15)]
    (tmp_path / "a.csv").write_text("\n".join(["band,y", *rows]), encoding="utf-8")
    (tmp_path / "t.toml").write_bytes(run("task", "a.csv", "--label", "y", encoding="cp1252"))
    assert sorted(load_task(tmp_path / "t.toml").columns[0].categories) == sorted(BANDS)
    shown = run("inspect", "a.csv", "--task", "t.toml", encoding="ascii").decode()
    assert rf"one of red\u001b[31m\u009b, {BANDS[0]}" in shown
