"""The client halves of strategies that this site has installed."""

from fedskew_client.hooks.base import Hook
from fedskew_client.hooks.fedprox import FedProx
from fedskew_client.refusal import Refusal

__all__ = ["Hook", "find_hook"]

BUILT_IN: dict[str, type[Hook]] = {"fedprox": FedProx}


def find_hook(name: str) -> type[Hook]:
    if name not in BUILT_IN:
        raise Refusal(f"it lacks the client half {name!r}; install it at the site")
    return BUILT_IN[name]
