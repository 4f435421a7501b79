"""Random number generators that depend on the seed and the task, never on the worker that runs it."""

from numbers import Integral

import numpy as np

from probgram.runtime.errors import InputError

Seed = int | np.random.RandomState | np.random.Generator | None


def resolve_seed(seed: Seed) -> int:
    """Convert any kind of seed to an integer. None means 0, so that a default call is reproducible."""
    if seed is None:
        return 0
    if isinstance(seed, np.random.RandomState | np.random.Generator):
        return int.from_bytes(seed.bytes(4), "little")
    if not isinstance(seed, Integral) or seed < 0:
        raise InputError(f"The seed must be a whole number, zero or more, not {seed!r}.")
    return int(seed)


def make_rng(seed: int, *task_key: int) -> np.random.Generator:
    """Make the generator for one task of a run, independent of every other task's."""
    return np.random.default_rng(np.random.SeedSequence(seed, spawn_key=task_key))
