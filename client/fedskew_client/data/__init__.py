"""A site's data, from any format that sites bring."""

from fedskew_client.data.arrays import from_arrays, save_npz
from fedskew_client.data.draft import draft_task, federation_task
from fedskew_client.data.holdout import hold_out
from fedskew_client.data.paths import find_shards, stamp
from fedskew_client.data.read import read_inputs, read_shard
from fedskew_client.data.shard import Part, Rows, Shard

__all__ = [
    "Part",
    "Rows",
    "Shard",
    "draft_task",
    "federation_task",
    "find_shards",
    "from_arrays",
    "hold_out",
    "read_inputs",
    "read_shard",
    "save_npz",
    "stamp",
]
