"""Models and loaders, sound and broken, that the tests register by setting."""

import numpy as np
import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset, random_split


class Sized(nn.Module):
    """Its head is not the last layer that it defines."""

    def __init__(self, task):
        super().__init__()
        self.head = nn.Linear(8, len(task.classes))
        self.body = nn.Linear(task.input_shape[0], 8)

    def forward(self, x):
        return self.head(self.body(x).relu())


class Pair(nn.Linear):
    def __init__(self):
        super().__init__(6, 3)

    def forward(self, x):
        return super().forward(x), x


class Quoting(Pair):
    def forward(self, x):
        raise ValueError(f"SECRET {x}")


def one_logit():
    return nn.Linear(6, 1)


def needs_width(width):
    return nn.Linear(width, 3)


def words():
    return nn.Sequential(nn.Embedding(300, 8), nn.Flatten(), nn.Linear(32, 2))


built = nn.Linear(6, 3)


def tokens(path):
    """The first of four token ids decides the class."""
    x = torch.randint(0, 4, (80, 4)) + 290
    return TensorDataset(x, x[:, 0] % 2)


def arrays(path):
    with np.load(path) as file:
        x, y = torch.tensor(file["x"]), torch.tensor(file["y"])
    return TensorDataset(x, y)


def split_arrays(path):
    return tuple(random_split(arrays(path), [0.5, 0.5]))


def folder(path):
    import torchvision

    images = torchvision.datasets.ImageFolder(path, torchvision.transforms.ToTensor())
    return tuple(random_split(images, [0.75, 0.25]))


def visits(path):
    return [
        (np.full(6, at // 5, dtype=float), "ab"[at // 5 % 2], f"p{at // 5}") for at in range(40)
    ]


def raises(path):
    raise KeyError("SECRET")


def batched(path):
    return DataLoader(visits(path))


def lazy(path):
    return iter(visits(path))


def dicts(path):
    return [{"x": x, "label": label} for x, label, _ in visits(path)]


def ending_in(item):
    return lambda path: [*visits(path), item]


wide = ending_in((np.zeros(7), "a", "p"))
stranger = ending_in((np.zeros(6), "SECRET", "p"))
negative = ending_in((np.zeros(6), -1, "p"))
several = ending_in((np.zeros(6), [1, 1], "p"))
infinite = ending_in((np.full(6, np.inf), "a", "p"))
ungrouped = ending_in((np.zeros(6), "a"))


class Frozen(nn.Module):
    """A large body that never trains, under a head that does."""

    def __init__(self):
        super().__init__()
        self.body = nn.Linear(6, 500).requires_grad_(False)
        self.norm = nn.BatchNorm1d(500, affine=False)
        self.head = nn.Linear(500, 3)

    def forward(self, x):
        return self.head(self.norm(self.body(x).relu()))


class Thawing(Frozen):
    def forward(self, x):
        self.body.bias.data += 1
        return super().forward(x)


class Forgetful(nn.Linear):
    """Its answers depend on how often it has been called, which no tensor of its state shows."""

    built = 0

    def __init__(self):
        super().__init__(6, 3)
        Forgetful.built += 1
        self.calls = 0
        self.register_buffer("seen", torch.zeros(3), persistent=False)

    def forward(self, x):
        self.calls += 1
        self.seen[0] += 0.01
        return super().forward(x) * (1 + self.calls / 100) + self.seen + torch.randn(3) / 10


def brief():
    return nn.Sequential(nn.Linear(6, 16), nn.ReLU(), nn.Linear(16, 3)).bfloat16()


def amounts(path):
    x = torch.randn(200, 6)
    return TensorDataset(x, 50 + 10 * x[:, 0])
