"""How often the 95% intervals of the scores hold the truth, in simulated federations.

python -m benchmarks.coverage [FEDERATIONS]
"""

import sys

from tests.server.jobs.simulated_scores import KEYS, coverage


def main(federations: int) -> None:
    print("| Target | Rows | Score | Over all sites | By site |\n|---|---|---|---|---|")
    cases = [(kind, True) for kind in KEYS] + [("two classes", False), ("three classes", False)]
    for kind, details in cases:
        for grouped in (False, True):
            top, each = coverage(kind, grouped, federations, details)
            target = kind if details else f"{kind}, without score_counts"
            rows = "4 a patient" if grouped else "independent"
            for score, share in top.items():
                by_site = f"{each[score]:.1%}" if score in each else "-"
                print(f"| {target} | {rows} | {score} | {share:.1%} | {by_site} |", flush=True)


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else 1000)
