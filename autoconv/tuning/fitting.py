"""Fit each candidate's operation counts to a table's times, and note how far off they remain."""

from functools import lru_cache

import numpy as np
from scipy.optimize import nnls

from ..strategies import STRATEGIES
from ..table.buckets import DTYPES, Bucket
from ..table.prediction import RUN_COUNTS, coefficients, counts
from ..table.storage import Table

PULL = 0.25  # towards the prior coefficients, as a number of measurements


@lru_cache(1 << 16)
def _counts(name: str, bucket: Bucket) -> tuple[float, ...]:
    return counts(STRATEGIES[name], bucket.problem(), bucket.threads)


def _fit(
    work: np.ndarray, times: np.ndarray, known: np.ndarray, weights: np.ndarray, prior: np.ndarray
) -> np.ndarray:
    """Coefficients that make `known + work @ coefficients` near `times`, in ratio and robustly."""
    scaled = work * prior
    factors = np.full(len(prior), np.median(times / (known + scaled.sum(axis=1))))
    pull = np.sqrt(PULL) * np.eye(len(prior))
    for _ in range(5):
        modelled = known + scaled @ factors
        trust = weights / (1 + (np.log(modelled / times) / 0.25) ** 2) ** 0.5
        rows = np.sqrt(trust / (times * modelled))
        matrix = np.vstack([scaled * rows[:, None], pull])
        factors = nnls(matrix, np.r_[(times - known) * rows, pull.diagonal()])[0].clip(0.02)
    return (factors * prior).clip(1e-3, 1e3)


def refit(table: Table, reference: Table) -> None:
    """Set the table's model, starting from the reference's, and every timing's errors."""
    for dtype in DTYPES:
        for name in STRATEGIES:
            timed = {
                bucket: entry.timings
                for bucket, entry in table.entries.items()
                if bucket.dtype == dtype and name in entry.timings
            }
            if not timed:
                continue
            work = np.array([_counts(name, bucket) for bucket in timed])
            prepared, one_shot = np.array([t[name][:2] for t in timed.values()], float).T
            best = np.array([min(t.prepared_ns for t in each.values()) for each in timed.values()])
            # The model matters most where the candidate comes near to winning.
            weights = np.sqrt(best / prepared) * [
                0.2 if t[name].estimated else 1 for t in timed.values()
            ]
            prior = np.array(coefficients([reference], dtype, name))
            run = _fit(work[:, :RUN_COUNTS], prepared, 0 * prepared, weights, prior[:RUN_COUNTS])
            pack = _fit(work[:, RUN_COUNTS:], one_shot, prepared, weights, prior[RUN_COUNTS:])
            model = [float(f"{value:.4g}") for value in (*run, *pack)]
            table.model.setdefault(dtype, {})[name] = model
            modelled = work[:, :RUN_COUNTS] @ model[:RUN_COUNTS], work @ model
            errors = np.log(np.array([prepared, one_shot]) / modelled).round(2).T.tolist()
            for timings, (first, second) in zip(timed.values(), errors, strict=True):
                timings[name] = timings[name]._replace(prepared_error=first, one_shot_error=second)
