"""The quantile maps of all columns and groups, applied in blocks of many maps at a time.

Only the sorted samples are kept, each once. The moving windows of a block are pooled when it is mapped.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import pairwise
from typing import Any, Self
from zlib import crc32

import numpy as np
import pandas as pd

from skmanifoldot._geometry.robust import thin
from skmanifoldot._groups import listed, plain_labels
from skmanifoldot._parallel import blocks, thread_count, thread_map
from skmanifoldot._splits import Partition, Split, Windows
from skmanifoldot._typing import Floats, Integers, Mask
from skmanifoldot._validation import Columns
from skmanifoldot.density._distributions import Distribution, read_distributions
from skmanifoldot.density._samples import Samples
from skmanifoldot.transport._monotone import LEAST_NOISE, DeltaMap, MonotoneMap, evenly, moving_cost, noise

# The values that are mapped at a time: enough to hide Python's overhead, and few enough for the cache.
BLOCK_VALUES = 2**16
# Pooling a value into a window takes about this fraction of the time that mapping one does.
_POOLING_WORK = 0.125
# Fewer values than this are mapped as they come.
_FEWEST_SORTED = 4096
# Several samples' values are sorted only for ties: if at most this fraction of this many are distinct.
_DISTINCT_FRACTION, _PROBED_VALUES = 0.9, 256
# Rounding leaves a model's rain negative by less than this fraction of a heavy fall.
_NEGLIGIBLE = 0.01
# Rows are compared with the source in this many columns.
_COMPARED_COLUMNS = 8
# Rounded readings of any period are mostly found in the source, but not this many that it has only once.
_TELLING_VALUES = 10
_ONE_GROUP = np.zeros(1, np.intp)


@dataclass(frozen=True)
class SampleTable:
    """A sample, sorted in each column and part, and the `windows` of parts that the groups draw on."""

    samples: Samples
    n_columns: int
    """1 if one column serves for all."""
    windows: Windows

    @classmethod
    def of(cls, rows: Floats, weights: Any = None, split: Split | None = None, n_threads: int = 1) -> Self:
        """Sort a sample. Of one that was broadcast, a single column is kept."""
        rows = rows if rows.strides[1] else np.ascontiguousarray(rows[:, :1])
        parts, windows = split or Split.whole(len(rows))
        return cls(Samples.of(rows, weights, parts, n_threads), rows.shape[1], windows)

    @property
    def n_parts(self) -> int:
        return len(self.samples.starts) // self.n_columns

    def select(self, columns: Integers, groups: Integers) -> Samples:
        """Return a segment for each of these groups in each of these columns."""
        parts, counts = self.windows.members(groups)
        members = self.samples.take(((columns % self.n_columns * self.n_parts)[:, None] + parts).ravel())
        return members if (counts == 1).all() else members.pooled(np.tile(counts, len(columns)))

    def total(self, values: np.ndarray) -> np.ndarray:
        """Sum a number for each segment over the windows, as columns by groups."""
        return self.windows.total(values.reshape(*values.shape[:-1], self.n_columns, -1))

    def column(self, column: int) -> Floats:
        """Return the ascending values of a column, in all parts."""
        whole = replace(self, windows=Windows.whole(self.n_parts))
        return whole.select(np.array([column]), _ONE_GROUP).rows()

    def of_group(self, group: int) -> "SampleTable":
        """Return the table of one group alone. A sample for all groups is not copied."""
        samples = self.samples
        if self.n_parts > 1:
            # Pooling copies, so that a pickle of this group does not hold the others.
            columns = np.arange(self.n_columns)
            samples = self.select(columns, np.array([group])).pooled(np.ones_like(columns))
        return SampleTable(samples, self.n_columns, Windows.whole())

    def rows(self) -> Floats:
        """Return the ascending columns of a table of one group, filled up with NaN."""
        rows = np.full((self.samples.sizes.max(initial=1), self.n_columns), np.nan)
        for column, size in enumerate(self.samples.sizes):
            rows[:size, column] = self.samples.rows(column)
        return rows


# The distribution of each column in each group.
Table = SampleTable | list[Distribution]


def read_table(given: Any, name: str, columns: Columns, split: Split | None, n_threads: int) -> Table:
    """Return the distributions of a `target` or `source`. Without a `split`, it serves all groups."""
    if isinstance(given, SampleTable):
        # It was sorted once for many fits, so only its columns are left to check.
        columns.match(np.zeros((1, given.n_columns)), name, broadcast=True)
        return given
    if (distributions := read_distributions(given, columns.count, name)) is not None:
        return distributions
    rows = columns.match(given, name, broadcast=True, allow_nan=True)
    return SampleTable.of(rows, None, split, n_threads)


@dataclass(frozen=True, repr=False, eq=False)
class QuantileMaps(Sequence[MonotoneMap | DeltaMap]):
    """The map of each column in each group. As a sequence, it has those of the first group."""

    tables: dict[str, Table]
    """The "target", the "source" if one is given, and "X" if a map needs the training rows."""
    columns: Columns
    increasing: Mask
    """Of shape (n_columns, n_groups)."""
    preserve: list[str | None]
    out_of_bounds: str
    bounds: Floats | None
    seed: int | None
    """The seed with which ties are split, if they are."""
    labels: pd.MultiIndex | None
    factors: Floats | None = None
    """For ratios, the target's amount on a wet day over the source's, in each column and group."""
    is_fitted_on_source: bool = False

    def checked(self, X: Floats, parts: Partition) -> "QuantileMaps":
        """Refuse samples that give the training rows no map, and add what `preserve` needs to know."""
        self._refuse_unmapped(X, parts, np.arange(parts.count))
        if not any(self.preserve):
            return self
        factors = self._wet_day_factors() if "ratio" in self.preserve else None
        return replace(self, factors=factors, is_fitted_on_source=self._compare_with_source(X)[1])

    def __len__(self) -> int:
        return self.columns.count

    def __getitem__(self, column: Any) -> Any:
        columns = range(len(self))[column]
        if isinstance(columns, range):
            return [self[column] for column in columns]
        return self._select(np.array([columns]), _ONE_GROUP)

    def of_group(self, group: int) -> "QuantileMaps":
        """Return the maps of one group."""
        tables = {
            name: table.of_group(group) if isinstance(table, SampleTable) else table
            for name, table in self.tables.items()
        }
        factors = None if self.factors is None else self.factors[:, [group]]
        return replace(
            self, tables=tables, increasing=self.increasing[:, [group]], labels=None, factors=factors
        )

    def mapped_columns(self) -> list[int]:
        """Return the columns that have a map in the first group."""
        return [k for k in range(len(self)) if not any(is_empty[k, 0] for is_empty in self._empty.values())]

    @cached_property
    def cost(self) -> float:
        """The mean squared distance that the first group moves, summed over the columns."""
        cost = 0.0
        for column in self.mapped_columns():
            maps, bounds = self[column], (-np.inf, np.inf) if self.bounds is None else self.bounds[column]
            law = maps.period if self.preserve[column] else maps.source
            cost += moving_cost(partial(evenly, maps), law, *bounds)
        return cost

    def move(
        self,
        X: Floats,
        backward: bool = False,
        n_jobs: int | None = None,
        parts: Partition | None = None,
        groups: Integers = _ONE_GROUP,
        progress: str | None = None,
    ) -> Floats:
        """Map each column, and let NaN pass. `groups` has the group of each of the `parts` of the rows."""
        parts = parts or Partition.whole(len(X))
        self._refuse_unmapped(X, parts, groups)
        if self.is_fitted_on_source and not backward and not self._compare_with_source(X)[0]:
            raise ValueError(
                "With preserve, fit takes the period to correct. It got rows of source, so other rows would "
                "lose their trend. Call fit_transform on them, or drop preserve for a fixed map."
            )
        X = X.clip(*self.bounds.T) if backward and self.bounds is not None else X
        inputs = [X] if backward or self.seed is None else [X, _draws(X, self.seed)]
        jobs, moved = list(self._blocks(parts.sizes)), np.empty(X.shape[::-1])
        n_threads = threads_for(X, n_jobs)
        is_whole = len(jobs) == len(self._kinds) and self.increasing.shape[1] == 1

        def move_block(job: tuple[Integers, slice]) -> None:
            columns, span = job
            maps = self._whole_kinds[columns[0]] if is_whole else self._select(columns, groups[span])
            sizes = np.tile(parts.sizes[span], len(columns))
            segments = np.repeat(np.arange(len(sizes)), sizes)
            method = maps.backward if backward else maps.forward
            apply = partial(_apply, method, n_threads if len(jobs) == 1 else 1, segments)
            if parts.count == 1:
                moved[columns] = apply(*(own.T[columns].ravel() for own in inputs)).reshape(len(columns), -1)
            else:
                # Flat indices take half the time of `np.ix_`.
                rows = parts.order[parts.starts[span.start] : parts.starts[span.stop]]
                cells, places = rows * len(self) + columns[:, None], rows + len(X) * columns[:, None]
                moved.ravel()[places.ravel()] = apply(*(own.take(cells).ravel() for own in inputs))

        thread_map(move_block, jobs, n_threads, progress)
        return moved.T if backward or self.bounds is None else moved.T.clip(*self.bounds.T)

    def _blocks(self, sizes: Integers) -> Iterator[tuple[Integers, slice]]:
        """Yield columns of one kind and a span of the groups with these sizes, about a block of work each."""
        work = np.concatenate([[0], (sizes + self._pooling_work).cumsum()])
        cuts = [0, *(np.flatnonzero(np.diff(work[:-1] // BLOCK_VALUES)) + 1).tolist(), len(sizes)]
        for columns in self._kinds:
            for start, stop in pairwise(cuts):
                for strip in blocks(len(columns), max(1, int(BLOCK_VALUES // (work[stop] - work[start])))):
                    yield columns[strip], slice(start, stop)

    @cached_property
    def _pooling_work(self) -> float:
        pooled = [table for table in self._samples.values() if table.windows.sizes.max() > 1]
        return _POOLING_WORK * max((table.total(table.samples.sizes).mean() for table in pooled), default=0)

    @cached_property
    def _kinds(self) -> list[Integers]:
        """The sets of columns that have the same `preserve` and the same named distributions."""
        named = [map(id, table) for table in self.tables.values() if isinstance(table, list)]
        kinds: dict[Any, list[int]] = {}
        for column, kind in enumerate(zip(self.preserve, *named, strict=True)):
            kinds.setdefault(kind, []).append(column)
        return list(map(np.array, kinds.values()))

    @cached_property
    def _whole_kinds(self) -> dict[int, MonotoneMap | DeltaMap]:
        """The maps of each kind, by its first column. Small batches then reuse what these have worked out."""
        return {columns[0]: self._select(columns, _ONE_GROUP) for columns in self._kinds}

    @property
    def _samples(self) -> dict[str, SampleTable]:
        return {name: table for name, table in self.tables.items() if isinstance(table, SampleTable)}

    def _select(self, columns: Integers, groups: Integers) -> MonotoneMap | DeltaMap:
        """Return the maps of these groups in these columns, which are of one kind."""
        preserve, splits_ties = self.preserve[columns[0]], self.seed is not None
        cells, options = (columns[:, None], groups), (self.out_of_bounds, splits_ties)

        def law(name: str, keeps_atoms: bool = True) -> Any:
            table = self.tables[name]
            if isinstance(table, list):
                return table[columns[0]]
            return replace(table.select(columns, groups), keeps_atoms=keeps_atoms)

        if preserve is None:
            source = law("source" if "source" in self.tables else "X", splits_ties)
            return MonotoneMap(source, law("target"), self.increasing[cells].ravel(), *options)
        factors = self.factors[cells].ravel() if self.factors is not None and preserve == "ratio" else None
        return DeltaMap(law("source"), law("target"), law("X", splits_ties), factors, *options)

    @cached_property
    def _empty(self) -> dict[str, Mask]:
        """For each sample that lacks values which a map needs, the columns and groups of those maps."""
        found = {}
        for name, table in self._samples.items():
            is_empty = np.broadcast_to(table.total(table.samples.sizes) == 0, self.increasing.shape)
            if name == "X" and "source" in self.tables:
                is_empty = is_empty & np.array(self.preserve, dtype=bool)[:, None]
            if is_empty.any():
                found[name] = is_empty
        return found

    def _refuse_unmapped(self, X: Floats, parts: Partition, groups: Integers) -> None:
        for name, is_empty in self._empty.items():
            is_lost = is_empty.T[groups][parts.codes] & ~np.isnan(X)
            if is_lost.any():
                rows, columns = np.nonzero(is_lost)
                owner = "The X given to fit, in its rows of positive weight," if name == "X" else name
                raise ValueError(
                    f"{owner} has no values in {self._place(columns, groups[parts.codes[rows]])}, so "
                    f"{len(rows):,} of the values to move have no map. Fit with some, or set those to NaN."
                )

    def _place(self, columns: Integers, groups: Integers) -> str:
        """Name some maps for a message."""
        names = [(self.columns.names or range(len(self)))[column] for column in np.unique(columns)]
        place = f"column {listed(names)}"
        if self.labels is None:
            return place
        return f"the group {listed(plain_labels(self.labels[np.unique(groups)]))}, in {place}"

    def _wet_day_factors(self) -> Floats:
        """Compare the wet days of the two pasts, weighted by amount so that drizzle does not count."""
        sums = {}
        for name, table in self.tables.items():
            if isinstance(table, list):
                laws = table[:1] if all(law is table[0] for law in table) else table
                table = SampleTable.of(np.column_stack([law.rows() for law in laws]))
            self._refuse_negative(table, name)
            sums[name] = table.total(table.samples.sums(noise(table.samples)))
        observed, modelled = sums["target"], sums["source"]
        # A group in which the model never rained takes the factor of its whole column.
        overall = _factor(observed.sum(axis=2, keepdims=True), modelled.sum(axis=2, keepdims=True))
        return np.broadcast_to(
            np.where(modelled[0] > 0, _factor(observed, modelled), overall), self.increasing.shape
        )

    def _refuse_negative(self, table: SampleTable, name: str) -> None:
        segments = np.arange(len(table.samples.starts))
        low, high = (
            table.samples.quantiles(np.full(len(segments), level), None, segments) for level in (0.01, 0.999)
        )
        heavy = np.repeat(abs(high).reshape(table.n_columns, -1).max(axis=1), table.n_parts)
        is_negative = table.total(1 * (-low > np.maximum(_NEGLIGIBLE * heavy, LEAST_NOISE))) > 0
        is_ratio = np.array([preserve == "ratio" for preserve in self.preserve])
        columns, groups = np.nonzero(np.broadcast_to(is_negative, self.increasing.shape) & is_ratio[:, None])
        if len(columns):
            raise ValueError(
                f"preserve='ratio' is for amounts, but {name} has negative values in "
                f"{self._place(columns, groups)}. Use 'difference' there, or replace any code for missing "
                "readings with NaN."
            )

    def _compare_with_source(self, X: Floats) -> tuple[bool, bool]:
        """Tell whether the source has all values of `X`, as often, and whether that is more than chance."""
        if "source" not in self._samples:
            return False, False
        is_present, n_telling, is_whole = ~np.isnan(X), 0, True
        columns = np.flatnonzero(np.array(self.preserve, dtype=bool) & is_present.any(axis=0))
        for column in thin(columns, _COMPARED_COLUMNS):
            past = self._samples["source"].column(column)
            values, counts = np.unique(X[is_present[:, column], column], return_counts=True)
            copies = past.searchsorted(values, "right") - past.searchsorted(values)
            if (counts > copies).any():
                return False, False
            n_telling += int((copies == 1).sum())
            is_whole &= counts.sum() == len(past)
        return True, bool(is_whole or n_telling >= _TELLING_VALUES)


def threads_for(X: Floats, n_jobs: int | None) -> int:
    """Return the number of threads. Counting the cores would take longer than a small batch."""
    return 1 if n_jobs is None and X.size < BLOCK_VALUES else thread_count(n_jobs)


def _factor(observed: Floats, modelled: Floats) -> Floats:
    """Divide the amount-weighted means of two samples, given as sums and sums of squares; 0 if one is dry."""
    above, below = observed[1] * modelled[0], observed[0] * modelled[1]
    return np.divide(above, below, out=np.zeros(below.shape), where=below > 0)


def _draws(X: Floats, seed: int) -> Floats:
    """Return a random number for each value. The blocks of a dask array must not all get the same ones."""
    rises = np.packbits(X[1:] > X[:-1])
    return np.random.default_rng([seed, crc32(rises.tobytes())]).random(X.shape)


def _apply(
    method: Callable[..., Floats], n_threads: int, segments: Integers, values: Floats, *draws: Floats
) -> Floats:
    """Call `method` on blocks of the values that are not NaN, their segments and any draws."""
    images = np.full(len(values), np.nan)

    def apply(block: slice) -> None:
        is_missing = np.isnan(values[block])
        present = np.flatnonzero(~is_missing) if is_missing.any() else slice(None)
        arguments: list[Any] = [own[block][present] for own in (values, segments, *draws)]
        images[block][present] = _in_order(method, *arguments)

    thread_map(apply, blocks(len(images), 2 * BLOCK_VALUES), n_threads)
    return images


def _in_order(method: Callable[..., Floats], values: Floats, segments: Integers, *draws: Floats) -> Floats:
    """Map the distinct values of each segment in ascending order, which spares the cache, if that pays."""
    if len(values) < _FEWEST_SORTED:
        return method(values, segments, *draws)
    is_one_sample, few = segments[0] == segments[-1], values[:: len(values) // _PROBED_VALUES + 1]
    if not is_one_sample and len(set(few.tolist())) > _DISTINCT_FRACTION * len(few):
        return method(values, segments, *draws)
    order = _rough_order(values)
    order = order if is_one_sample else order[Partition.of(segments[order]).order]
    values, images = values[order], np.empty(len(values))
    is_new = np.append(True, (values[1:] != values[:-1]) | (segments[1:] != segments[:-1]))
    if draws or is_new.all():
        images[order] = method(values, segments, *(own[order] for own in draws))
    else:
        images[order] = method(values[is_new], segments[is_new])[is_new.cumsum() - 1]
    return images


def _rough_order(values: Floats) -> Integers:
    """Sort the values with their positions as their last bits, in a third of the time of an argsort."""
    bits, last_bits = values.view(np.int64), 2 ** len(values).bit_length() - 1
    # As integers, negative numbers descend, unless all bits but the sign are flipped.
    keys = bits ^ ((bits >> 63) & (2**63 - 1))
    return np.sort((keys & ~last_bits) | np.arange(len(values))) & last_bits
