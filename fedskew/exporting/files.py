"""Writing a saved model as ONNX."""

from importlib.util import find_spec
from pathlib import Path

from fedskew_client.learners.families import family_of
from fedskew_client.refusal import Refusal
from fedskew_common.base.errors import InputError
from fedskew_common.base.files import replacing
from fedskew_common.models.weights import model_path, open_model


def export(model: str | Path, out: str | Path) -> Path:
    """Write a trained model, given as its file or folder, as an ONNX file."""
    if not (find_spec("onnx") and find_spec("onnxscript")):
        raise InputError('Exporting needs the extra onnx. Add it with: pip install "fedskew[onnx]"')
    from fedskew.exporting.graph import graph_of

    saved, card = open_model(path := model_path(model))
    try:
        graph = graph_of(family_of(card)(card, saved.weights))
    except Refusal as refusal:
        raise InputError(f"This machine cannot export {path}: {refusal}.") from refusal
    with replacing(Path(out)) as scratch:
        scratch.write_bytes(graph.finished(""))
    return Path(out)
