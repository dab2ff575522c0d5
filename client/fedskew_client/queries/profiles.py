"""The site's answers to `explain`."""

from typing import Generic, TypeVar

from fedskew_client.learners.base import Records
from fedskew_client.profiling.common_model import ModelAtSite
from fedskew_client.profiling.curve import coarse_curve
from fedskew_client.profiling.rows import DescribedRows, described_rows
from fedskew_client.queries.base import Responder
from fedskew_client.refusal import Refusal
from fedskew_common.base.schema import Schema
from fedskew_common.queries.base import Done
from fedskew_common.queries.pooled_columns import PoolColumns
from fedskew_common.queries.profiles import MAX_VARIABLES, Profile, ProfileColumns
from fedskew_common.queries.residuals import CheckModel, Gradient, Residuals, SumGradients
from fedskew_common.task.variables import variables_of

_Asked = TypeVar("_Asked", ProfileColumns, SumGradients, CheckModel)
_AboutModel = TypeVar("_AboutModel", SumGradients, CheckModel)


class _Describing(Responder[_Asked], Generic[_Asked]):
    def _rows(self, request: _Asked) -> DescribedRows:
        task = self.site.task_for(request.setup)
        if len(variables_of(task)) > MAX_VARIABLES:
            raise Refusal(f"it describes up to {MAX_VARIABLES:,} columns; put some under `ignore`")
        self.policy.require_patients(self.site.shard)
        return described_rows(self.site, task, self.policy.least_values)


class Profiling(_Describing[ProfileColumns]):
    query = ProfileColumns

    def answer(self, request: ProfileColumns, received: Records) -> tuple[Schema, Records]:
        return self.profile(request), {}

    def profile(self, request: ProfileColumns) -> Profile:
        rows, least = self._rows(request), self.policy.least_values
        shown = [
            column.distribution
            if column and (self.policy.label_number or variable.role in ("column", "trait"))
            else None
            for column, variable in zip(
                rows.columns, variables_of(self.site.shard.task), strict=True
            )
        ]
        curve = None
        if rows.times is not None and shown[-2] and (event := rows.columns[-2]):
            curve = coarse_curve(event.values == 1, rows.times, least)
        fixes = [fix.model_copy(update={"why": ""}) for fix in self.site.fixes]
        unlabelled = self.site.shard.unlabelled
        return Profile(
            distributions=shown,
            curve=curve,
            min_cell=least,
            fixes=fixes,
            unlabelled=None if 0 < unlabelled < least else unlabelled,
        )


class PoolingColumns(Responder[PoolColumns]):
    query = PoolColumns

    def answer(self, request: PoolColumns, received: Records) -> tuple[Schema, Records]:
        profiling = Profiling(self.site, self.policy, self.abilities)
        profile = profiling.profile(ProfileColumns(setup=request.setup))
        variables = variables_of(self.site.task_for(request.setup))
        return Done(), {"sums": request.tallied(profile, variables)}


class _Modelling(_Describing[_AboutModel], Generic[_AboutModel]):
    def admit(self, request: _AboutModel) -> _AboutModel:
        if not self.policy.label_number:
            raise Refusal("its policy withholds what its labels are like")
        return request

    def _model(self, request: _AboutModel) -> ModelAtSite:
        return ModelAtSite(request.common, self._rows(request), self.site.shard.task.labels.family)


class SummingGradients(_Modelling[SumGradients]):
    query = SumGradients

    def answer(self, request: SumGradients, received: Records) -> tuple[Schema, Records]:
        model, loss, gradient, intercepts = self._model(request), 0.0, [], []
        for fitted, coefficients in zip(model.outcomes(), request.common.coefficients, strict=True):
            loss += fitted.loss if fitted else 0
            gradient.append(model.gradient(fitted) if fitted else [0.0] * len(coefficients))
            intercepts.append(fitted and fitted.intercept)
        return Gradient(loss=loss, gradient=gradient, intercepts=intercepts), {}


class CheckingModel(_Modelling[CheckModel]):
    query = CheckModel

    def answer(self, request: CheckModel, received: Records) -> tuple[Schema, Records]:
        model = self._model(request)
        each = zip(model.outcomes(), request.common.coefficients, request.intercepts, strict=True)
        return Residuals(outcomes=[f and model.misses(f, c, i) for f, c, i in each]), {}
