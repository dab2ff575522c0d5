"""The dashboard's routes."""

from typing import Annotated, Any, Literal
from urllib.parse import urlencode

from fastapi import APIRouter, Depends, Query, Request, Response
from fastapi.responses import RedirectResponse

from fedskew_common.base.errors import InputError
from fedskew_common.results import Round
from fedskew_common.specs import TrainSpec
from fedskew_server.coordinator import api, forms
from fedskew_server.coordinator.api import Server
from fedskew_server.coordinator.sessions import page, posted, signed_in
from fedskew_server.jobs.train.blocks import comparison, strategy_label
from fedskew_server.pages.federation import client_section, overview
from fedskew_server.pages.jobs import TITLES, job_sections, main_table
from fedskew_server.pages.spreadsheet import csv_text

_JOBS_A_PAGE = 20
_MEASUREMENTS_SHOWN = 100
_MOST_COMPARED = 7  # As many as there are colours.

Kind = Literal["measure", "train", "recommend"]
Posted = Annotated[dict[str, str], Depends(posted)]

router = APIRouter(include_in_schema=False, dependencies=[Depends(signed_in)])
router.add_api_route("/jobs/{job_id}/model", api.get_model)
router.add_api_route("/jobs/{job_id}/report", api.get_report)


@router.get("/")
def federation(
    request: Request, core: Server, offset: Annotated[int, Query(ge=0, le=10**9)] = 0
) -> Response:
    clients, jobs = core.clients(), core.store.newest(_JOBS_A_PAGE + 1, offset)
    sections = [overview(clients, core.store.last_events("measured", _MEASUREMENTS_SHOWN))]
    return page(
        request,
        "federation.html",
        "Federation",
        sections=sections + [client_section(clients)] * bool(clients),
        live=True,
        jobs=jobs[:_JOBS_A_PAGE],
        older=offset + _JOBS_A_PAGE if len(jobs) > _JOBS_A_PAGE else None,
        titles=TITLES,
    )


@router.get("/new/{kind}")
def new_job(request: Request, kind: Kind) -> Response:
    return _form(request, kind, dict(request.query_params), {})


@router.post("/new/{kind}")
def start_job(request: Request, kind: Kind, values: Posted, core: Server) -> Response:
    spec = forms.read_form(kind, values)
    if isinstance(spec, dict):
        return _form(request, kind, values, spec, "Nothing was started. Mend the marked fields.")
    try:
        return RedirectResponse(f"/jobs/{core.runner.submit(spec).id}", 303)
    except InputError as error:
        return _form(request, kind, values, {}, str(error))


def _form(
    request: Request, kind: str, values: dict[str, str], errors: dict[str, str], problem: str = ""
) -> Response:
    return page(
        request,
        "form.html",
        f"New {TITLES[kind].lower()}",
        purpose=forms.PURPOSES[kind],
        fields=forms.form_fields(kind, values, errors),
        problem=problem,
        strategies=forms.strategy_table() if kind == "train" else None,
    )


@router.get("/jobs/{job_id}")
def show_job(request: Request, job_id: str, core: Server) -> Response:
    job = core.store.job(job_id)
    result = core.store.result(job_id) if job.state == "done" else {}
    return page(
        request,
        "job.html",
        f"{TITLES[job.spec.kind]} {job.id}",
        sections=job_sections(core.store, job),
        live=not job.ended,
        job=job,
        models=result.get("models", {}),
        next_step=_training_link(result) if "candidates" in result else None,
    )


def _training_link(recommended: dict[str, Any]) -> str:
    values = recommended["settings"] | {key: recommended[key] for key in ("strategy", "params")}
    return f"/new/train?{urlencode({key: forms.as_typed(value) for key, value in values.items()})}"


@router.post("/jobs/{job_id}/{action}", dependencies=[Depends(posted)])
def change_job(job_id: str, action: Literal["cancel", "resume"], core: Server) -> Response:
    job = core.runner.cancel(job_id) if action == "cancel" else core.runner.resume(job_id)
    return RedirectResponse(f"/jobs/{job.id}", 303)


@router.get("/jobs/{job_id}/csv")
def export_job(job_id: str, core: Server) -> Response:
    table = main_table(core.store.result(job_id))
    headers = api.attachment(f"fedskew-{job_id}.csv")
    return Response(csv_text([table.header, *table.rows]), headers=headers, media_type="text/csv")


@router.get("/compare")
def compare(
    request: Request, core: Server, job: Annotated[list[str] | None, Query()] = None
) -> Response:
    if not 2 <= len(job or []) <= _MOST_COMPARED:
        raise InputError(f"Tick 2 to {_MOST_COMPARED} training jobs to compare them.")
    jobs, runs = [core.store.job(job_id) for job_id in job or []], {}
    for found in jobs:
        rounds = [Round(**e.data) for e in core.store.timeline(found.id) if e.kind == "round"]
        if not (rounds and isinstance(found.spec, TrainSpec)):
            raise InputError(f"Job {found.id} has trained no round, so it cannot be compared.")
        runs[f"{strategy_label(found.spec.strategy, found.spec.params)[:40]} ({found.id})"] = rounds
    live = not all(found.ended for found in jobs)
    return page(request, "page.html", "Comparison", sections=[comparison(runs)], live=live)
