"""How much one shard may hold. The limits on classes, columns and image size are the task's."""

from fedskew_common.base.errors import ShardError

MAX_ROWS = 20_000_000
MAX_ARRAY_BYTES = 16 * 2**30
MAX_TABLE_BYTES = 4 * 2**30
MAX_PIXELS = 80_000_000


def require_at_most(count: int, limit: int, what: str, source: object) -> None:
    if count > limit:
        raise ShardError(
            f"{source} has more than {limit:,} {what}, which is the limit. Use a smaller part.",
            f"its shard has more than {limit:,} {what}",
        )
