"""A bare torch loop on tensors in memory: SHARDS ROUNDS PART PARTS THREADS.

It takes every PARTS-th row, so that several can share the work evenly and never wait.
"""

import json
import sys
import time
from pathlib import Path

import numpy as np
import torch
from torch.optim.sgd import sgd

from fedskew_client.learners.torch.architectures import lenet
from fedskew_common.task.schema import Task

shards = [np.load(path) for path in sorted(Path(sys.argv[1]).glob("*.npz"))]
rounds, part, parts, threads = map(int, sys.argv[2:])
torch.set_num_threads(threads)
torch.manual_seed(part)


def rows(name):
    return torch.from_numpy(np.concatenate([shard[name] for shard in shards])[part::parts].copy())


x, x_test = (rows(name).view(-1, 1, 28, 28) / 255 for name in ("x_train", "x_test"))
y, y_test = rows("y_train").long(), rows("y_test")
model = lenet(Task(kind="image", classes=list("0123456789"), size=(28, 28), channels=1))
weights = list(model.parameters())
momenta = [torch.zeros_like(weight) for weight in weights]
settings = {"lr": 0.01, "momentum": 0.9, "weight_decay": 0, "dampening": 0}
ends = []
for _ in range(rounds):
    for batch in torch.randperm(len(y)).split(32):
        torch.nn.functional.cross_entropy(model(x.index_select(0, batch)), y[batch]).backward()
        with torch.no_grad():
            slopes = [weight.grad for weight in weights]
            sgd(weights, slopes, momenta, fused=True, nesterov=False, maximize=False, **settings)
        for weight in weights:
            weight.grad = None
    with torch.inference_mode():
        guesses = torch.cat([model(batch).argmax(1) for batch in x_test.split(334)])
    ends.append(time.time())
print(json.dumps({"ends": ends, "accuracy": (guesses == y_test).float().mean().item()}))
