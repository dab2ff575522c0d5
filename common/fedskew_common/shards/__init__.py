"""A site's data, from any format that sites bring."""

from fedskew_common.shards.arrays import from_arrays, save_npz
from fedskew_common.shards.draft import draft_task, federation_task
from fedskew_common.shards.holdout import hold_out
from fedskew_common.shards.paths import find_shards, stamp
from fedskew_common.shards.read import read_inputs, read_shard
from fedskew_common.shards.shard import Part, Rows, Shard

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
