"""What a Flower app keeps in its task.py, less the training and test loops, which fedskew has."""

import json
from pathlib import Path

import torch
from torch import nn
from torch.utils.data import Dataset, random_split
from torchvision import transforms


class Net(nn.Module):
    """For 8 x 8 scans of digits."""

    def __init__(self) -> None:
        super().__init__()
        self.features = nn.Sequential(
            nn.Conv2d(1, 16, 3, padding=1), nn.BatchNorm2d(16), nn.ReLU(), nn.MaxPool2d(2)
        )
        self.classifier = nn.Linear(16 * 4 * 4, 10)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.classifier(self.features(x).flatten(1))


class Scans(Dataset):
    """A format that fedskew does not know: JSON lines of {"ink": 8 rows of 0 to 16, "digit": 7}."""

    def __init__(self, path: Path) -> None:
        self.records = [json.loads(line) for line in path.read_text("utf-8").splitlines()]
        self.transform = transforms.Normalize(mean=[8], std=[8])

    def __len__(self) -> int:
        return len(self.records)

    def __getitem__(self, at: int) -> tuple[torch.Tensor, int]:
        record = self.records[at]
        return self.transform(torch.tensor([record["ink"]], dtype=torch.float32)), record["digit"]


def load_data(path: Path) -> tuple[Dataset, Dataset]:
    """The site's training and test data. Flower's version takes a partition's id instead."""
    train, test = random_split(Scans(path), [0.75, 0.25])
    return train, test
