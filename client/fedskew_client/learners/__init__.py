"""Fitting and predicting at a site."""

from fedskew_client.learners.base import Learner


def neural_learner() -> type[Learner]:
    """The one way in to torch."""
    from fedskew_client.learners.torch.learner import TorchLearner

    return TorchLearner
