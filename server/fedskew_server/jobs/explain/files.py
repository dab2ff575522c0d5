"""What `explain --out` writes beside its result."""

from fedskew_common.base.names import file_stem
from fedskew_common.task.fixes import Fixes, fixes_toml
from fedskew_server.jobs.explain.result import ExplainResult
from fedskew_server.jobs.explain.tables import findings_table, table_one
from fedskew_server.pages.spreadsheet import csv_text


def explanation_files(result: ExplainResult) -> dict[str, str]:
    tables = {"table1.csv": table_one(result), "findings.csv": findings_table(result)}
    texts = {name: csv_text([table.header, *table.rows]) for name, table in tables.items()}
    if result.settings.secure:  # An empty list of findings would pass for a clean bill.
        return {"table1.csv": texts["table1.csv"]}
    return {
        **texts,
        "fixes/": "",
        **{
            f"fixes/{file_stem(site)}.toml": fixes_toml(Fixes(site=site, fix=fixes))
            for site, fixes in result.fixes.items()
        },
    }
