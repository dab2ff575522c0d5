"""Shrinks a site's updates, and keeps what top-k leaves out for the next round."""

from pathlib import Path

from fedskew_client.learners.torch.run_state import RunStates
from fedskew_common.models.weights import Layout, Weights
from fedskew_common.queries.models import Compression
from fedskew_common.wire.compression import Coding, TopK


class Compressor:
    def __init__(self, folder: Path) -> None:
        self._unsent = RunStates(folder)

    def shrink(
        self, asked: Compression, layout: Layout, received: Weights, trained: Weights
    ) -> dict[str, Weights]:
        coding = Coding(asked.codec, layout, received)
        if not isinstance(asked.codec, TopK):
            return coding.shrink(trained)[0]
        kept = self._unsent.load(asked)
        records, unsent = coding.shrink(trained, kept["unsent"]["vector"] if kept else 0)
        self._unsent.save(asked, {"unsent": {"vector": unsent}})
        return records
