"""A `SavedModel` is arrays and a card, whose `family` says how the arrays give outputs.

To add a family, subclass `Family` (see base.py) in a file, and give it a line in `FAMILIES`. Then
`predict`, `evaluate` and the query `ScoreModel` all work for it. Each is imported only when a model
of its own is opened, so nothing but a network loads torch.
"""

from importlib import import_module

from fedskew_client.learners.families.base import Family
from fedskew_client.refusal import Refusal
from fedskew_common.models.weights import ModelCard

FAMILIES = {
    "torch": "fedskew_client.learners.torch.prediction:Network",
    "regression": "fedskew_client.learners.families.regression:Regression",
    "trees": "fedskew_client.learners.families.trees:Trees",
}


def family_of(card: ModelCard) -> type[Family]:
    if card.family not in FAMILIES:
        raise Refusal(f"it does not know models of the family {card.family!r}; upgrade fedskew")
    module, name = FAMILIES[card.family].split(":")
    family: type[Family] = getattr(import_module(module), name)
    return family
