import runpy

from tests.helpers import ROOT


def test_the_run_config_and_the_docs_tables_follow_from_the_code():
    for path, text in runpy.run_path(str(ROOT / "scripts/generate.py"))["generated"]().items():
        assert path.read_text(encoding="utf-8") == text, "run python scripts/generate.py"
