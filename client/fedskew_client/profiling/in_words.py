"""A profile as a site's owner reads it before allowing it."""

from fedskew_common.queries.profiles import Distribution, Profile
from fedskew_common.task.schema import Task
from fedskew_common.task.variables import Variable, variables_of

LEGEND = (
    "A count of 'few' is not sent: its rows are added to the first count that is. A run is an equal"
    " share of the other values in order, of which only the mean is sent."
)


def profile_in_words(profile: Profile, task: Task) -> dict[str, str]:
    said = {
        variable.name: _column(sent, variable) if sent else "withheld"
        for variable, sent in zip(variables_of(task), profile.distributions, strict=True)
    }
    if curve := profile.curve:
        points = zip(curve.times, curve.survival, strict=True)
        said["(survival)"] = ", ".join(f"{share:.0%} at {time:g}" for time, share in points)
    if profile.unlabelled:
        said["(rows with no label)"] = f"{profile.unlabelled:,}"
    if profile.fixes:
        said["(fixes)"] = "; ".join(map(str, profile.fixes))
    return said


def _column(sent: Distribution, variable: Variable) -> str:
    names = ["other values", *(variable.categories or map("{:g}".format, sent.values)), "missing"]
    counts = [
        f"{name}: {'few' if count is None else count}"
        for name, count in zip(names, sent.counts, strict=True)
        if count != 0
    ]
    figures = {
        "mean": [sent.mean] * (sent.mean is not None),
        "deviation": [sent.sd] * (sent.sd is not None),
        "quartiles": sent.quartiles,
        "runs": sent.runs,
        "design effect": [sent.inflation] * (sent.inflation != 1),
    }
    listed = [f"{name} {' '.join(f'{x:g}' for x in xs)}" for name, xs in figures.items() if xs]
    return "; ".join([", ".join(counts), *listed])
