"""Writing a saved model as ONNX, with its card."""

from importlib.util import find_spec
from pathlib import Path

from fedskew_client.learners.saved import opened_for
from fedskew_client.refusal import Refusal
from fedskew_common.base.errors import InputError
from fedskew_common.base.files import replacing, write_text
from fedskew_common.models.weights import model_path, open_model


def card_path(out: Path) -> Path:
    return out.with_suffix(".card.md")


def export(
    model: str | Path, out: str | Path, *, at: float | None = None, site: str | None = None
) -> Path:
    """Write a trained model as the ONNX file `out`, and its model card as NAME.card.md beside it.

    `model` is its file or folder. `at` and `site` are as for `predict`.
    """
    if (out := Path(out)).suffix.lower() != ".onnx":
        raise InputError(f"A model is exported as ONNX. Name a file such as {out.stem}.onnx.")
    if not (find_spec("onnx") and find_spec("onnxscript")):
        raise InputError('Exporting needs the extra onnx. Add it with: pip install "fedskew[onnx]"')
    from fedskew.exporting.card import model_card
    from fedskew.exporting.graph import graph_of

    saved, card = open_model(path := model_path(model))
    hazard = None if at is None else card.hazard_until(at).by(at)
    try:
        family, notes = opened_for(saved, site)
        graph = graph_of(family, hazard)
    except Refusal as refusal:
        raise InputError(f"This machine cannot export {path}: {refusal}.") from refusal
    if at is not None:
        notes.append(f"The output risk is that of the event by the time {at:g}, at a typical site.")
    if site in card.sites:
        notes.append(f"The file has the intercept of the site {site}, and suits no other.")
    text = model_card(path, card, saved.weights, graph.outputs, notes)
    with replacing(out) as scratch:
        scratch.write_bytes(graph.finished(text))
    write_text(card_path(out), text)
    return out
