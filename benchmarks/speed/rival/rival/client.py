"""As in the quickstart: PIL images through a transform and a DataLoader, and torch.optim.SGD."""

from functools import cache

import numpy as np
import torch
from flwr.app import ArrayRecord, Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp
from PIL import Image
from torch.utils.data import DataLoader, Dataset
from torchvision.transforms import ToTensor

from rival.model import lenet

app = ClientApp()


class Images(Dataset):
    def __init__(self, path, part):
        with np.load(path) as shard:
            self.x, self.y = shard[f"x_{part}"].squeeze(), shard[f"y_{part}"]
        self.transform = ToTensor()

    def __len__(self):
        return len(self.y)

    def __getitem__(self, row):
        return self.transform(Image.fromarray(self.x[row])), int(self.y[row])


@cache
def images(path, part):
    return Images(path, part)


def prepared(message, context, part):
    model = lenet()
    model.load_state_dict(message.content["arrays"].to_torch_state_dict())
    path = f"{context.run_config['shards']}/client-{context.node_config['partition-id']:02}.npz"
    return model, DataLoader(images(path, part), batch_size=32, shuffle=part == "train")


@app.train()
def train(message, context):
    model, batches = prepared(message, context, "train")
    optimizer, total = torch.optim.SGD(model.parameters(), lr=0.01, momentum=0.9), 0.0
    for x, y in batches:
        optimizer.zero_grad()
        loss = torch.nn.functional.cross_entropy(model(x), y)
        loss.backward()
        optimizer.step()
        total += loss.item()
    metrics = MetricRecord({"loss": total / len(batches), "num-examples": len(batches.dataset)})
    content = RecordDict({"arrays": ArrayRecord(model.state_dict()), "metrics": metrics})
    return Message(content, reply_to=message)


@app.evaluate()
def evaluate(message, context):
    model, batches = prepared(message, context, "test")
    with torch.no_grad():
        right = sum((model(x).argmax(1) == y).sum().item() for x, y in batches)
    rows = len(batches.dataset)
    metrics = MetricRecord({"accuracy": right / rows, "num-examples": rows})
    return Message(RecordDict({"metrics": metrics}), reply_to=message)
