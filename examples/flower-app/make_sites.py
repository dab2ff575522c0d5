"""Write scikit-learn's digits (Alpaydin and Kaynak) as three sites that each favour some digits.

python make_sites.py FOLDER
"""

import json
import sys
from pathlib import Path

import numpy as np
from sklearn.datasets import load_digits

SITES = ["east", "north", "west"]

folder, digits, rng = Path(sys.argv[1]), load_digits(), np.random.default_rng(0)
folder.mkdir(parents=True, exist_ok=True)
anywhere = rng.integers(len(SITES), size=len(digits.target))
homes = np.where(rng.random(len(anywhere)) < 0.9, digits.target % len(SITES), anywhere)
for number, site in enumerate(SITES):
    records = (
        {"ink": digits.images[at].astype(int).tolist(), "digit": int(digits.target[at])}
        for at in np.flatnonzero(homes == number)
    )
    lines = "".join(json.dumps(record) + "\n" for record in records)
    (folder / f"{site}.jsonl").write_text(lines, encoding="utf-8")
