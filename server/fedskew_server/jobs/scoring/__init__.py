"""Scoring a saved model of any family at the sites, for any kind of job.

    card = ModelCard(model="logistic", family="regression", task=task, scaling=scaling,
                     positive=roster.task.labels.positive(spec.positive))
    scored = score_model(federation, roster, SavedModel(arrays, card), ["uk"], part="all")
    uk = scored.by_client["uk"]
    uk.auroc, uk.errors["auroc"], getattr(uk, "calibration_slope", None)

`task.assessment.Assessment` lists a reply's keys, and `learners.families` at the client says what
the arrays are. A spec gets `--positive` by subclassing `jobs.spec.PositiveSpec`.
"""

from fedskew_server.jobs.scoring.asking import Scored, score_model

__all__ = ["Scored", "score_model"]
