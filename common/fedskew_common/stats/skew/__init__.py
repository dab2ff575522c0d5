"""The mathematics of skew: the published metrics, and a verdict built around them."""

from fedskew_common.stats.skew.diagnosis import Diagnosis, diagnose
from fedskew_common.stats.skew.evidence import Evidence, Report, Site, effective_groups
from fedskew_common.stats.skew.metrics import concentration, dataskew, niro, paper_advice

__all__ = [
    "Diagnosis",
    "Evidence",
    "Report",
    "Site",
    "concentration",
    "dataskew",
    "diagnose",
    "effective_groups",
    "niro",
    "paper_advice",
]
