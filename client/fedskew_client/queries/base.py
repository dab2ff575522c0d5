"""A query's half at the site."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar, Generic, Literal, TypeVar

from fedskew_client.guard.policy import Policy
from fedskew_client.learners.base import Records
from fedskew_client.site import Site
from fedskew_common.base.schema import Schema
from fedskew_common.queries.base import Query
from fedskew_common.queries.introduction import Abilities

Asked = TypeVar("Asked", bound=Query)


@dataclass(frozen=True)
class Responder(ABC, Generic[Asked]):
    """The guard calls `admit`, `answer` and `trim` in turn, once the policy allows the query."""

    query: ClassVar[type[Query]]
    under_noise: ClassVar[Literal["refuse", "add", "exempt"]] = "refuse"
    """At a site that adds noise to its scores. Only what tells nothing of test rows is exempt."""

    site: Site
    policy: Policy
    abilities: Abilities

    def admit(self, request: Asked) -> Asked:
        """The request as the policy lets it run. Raises Refusal."""
        return request

    @abstractmethod
    def answer(self, request: Asked, received: Records) -> tuple[Schema, Records]: ...

    def trim(self, reply: Any) -> Schema:
        """The reply as it may leave. Raises Refusal."""
        whole: Schema = reply
        return whole
