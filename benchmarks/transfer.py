"""ResNet-18 from ImageNet weights beside one from scratch, on 300 CIFAR-10 images a site.

    python benchmarks/transfer.py [--source cifar10] [--seeds 1]

Three sites with skewed labels (balanced Dirichlet, alpha 0.5) share 900 training and 900 test
images, enlarged to 64 x 64. Every run has the same settings: only the model and its start differ.
"""

import argparse
from statistics import mean

import numpy as np

import fedskew
from fedskew.lab.partition import Split, split_data
from fedskew.lab.sources import load_source
from fedskew_client.data import Shard, from_arrays

SITES, IMAGES = 3, 300
TASK = fedskew.Task(kind="image", classes=list("0123456789"), size=(64, 64), channels=3)
WEIGHTS = "timm/resnet18.a1_in1k"
SETTINGS = {"rounds": 5, "epochs": 1, "optimizer": "adam", "lr": 0.001}
RUNS = [(model, start) for model in ("resnet18", "resnet18-gn") for start in (WEIGHTS, None)]


def sites(data: Shard, seed: int) -> list[tuple[np.ndarray, ...]]:
    rng, arrays = np.random.default_rng(seed), {}
    for name, part in (("train", data.train), ("test", data.test)):
        chosen = rng.choice(len(part), SITES * IMAGES, replace=False)
        arrays |= {f"x_{name}": part.x[chosen], f"y_{name}": part.y[chosen]}
    split = Split(scheme="balanced-dirichlet", clients=SITES, alpha=0.5, seed=seed)
    shards = split_data(from_arrays(arrays), split).shards()
    return [(s.train.x, s.train.y, s.test.x, s.test.y) for _, s in shards]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--source", default="cifar10", help="or an npz file of it")
    parser.add_argument("--seeds", type=int, default=1)
    arguments = parser.parse_args()
    data = load_source(arguments.source)
    accuracies: dict[tuple[str, str | None], list[float]] = {run: [] for run in RUNS}
    for seed in range(arguments.seeds):
        with fedskew.LocalFederation(sites(data, seed), task=TASK, workers=1) as federation:
            for model, start in RUNS:
                result = federation.train(model=model, start=start, seed=seed, **SETTINGS)
                accuracies[model, start].append(result.accuracy)
                curve = " ".join(f"{played.accuracy:.3f}" for played in result.rounds)
                print(f"seed {seed}, {model} from {start or 'scratch'}: {curve}", flush=True)
    print("\n| Model | Start | Mean accuracy | By seed |\n|---|---|---|---|")
    for (model, start), values in accuracies.items():
        each = ", ".join(f"{value:.1%}" for value in values)
        print(f"| {model} | {start or 'scratch'} | {mean(values):.1%} | {each} |")


if __name__ == "__main__":
    main()
