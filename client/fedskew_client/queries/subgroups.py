"""Which of a column's categories a site may score by themselves.

A reply also holds the scores of all rows. So whatever is told of some categories is told of the
rest too, by subtraction, and no count may be small in either.
"""

from dataclasses import dataclass

import numpy as np

from fedskew_common.stats.arrays import Integers, Mask


@dataclass(frozen=True)
class Categorised:
    codes: Integers
    """Each row's category; negative where it has none."""
    groups: Integers | None
    min_cell: int

    def large_enough(self, kinds: Integers, candidates: list[int]) -> list[int]:
        """Those in which no kind of row is rare, nor is in all the other rows together."""
        sizes = {code: np.count_nonzero(self.codes == code) for code in candidates}
        kept = [code for code in candidates if not self._any_rare(kinds, self.codes == code)]
        while kept and self._any_rare(kinds, ~np.isin(self.codes, kept)):
            kept.remove(min(kept, key=sizes.__getitem__))
        return kept

    def _any_rare(self, kinds: Integers, rows: Mask) -> bool:
        """A patient's rows of one kind count once."""
        held = kinds[rows]
        if self.groups is not None:
            held = np.unique(np.column_stack([held, self.groups[rows]]), axis=0)[:, 0]
        return bool((np.unique(held, return_counts=True)[1] < self.min_cell).any())
