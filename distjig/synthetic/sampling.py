"""Random distributions that several generators use."""

from collections.abc import Mapping, Sequence

import numpy as np
from numpy.random import Generator


def sample_item[Item](items: Sequence[Item], rng: Generator) -> Item:
    """Return one of `items`, each with the same probability."""
    return items[int(rng.integers(len(items)))]


def sample_key(weights: Mapping[str, float], rng: Generator) -> str:
    """Return a key of `weights`, with a probability proportional to its value."""
    values = np.array(list(weights.values()))
    return str(rng.choice(list(weights), p=values / values.sum()))


def sample_integer(start: int, stop: int, rng: Generator) -> int:
    """Return a uniform integer of `range(start, stop)`."""
    return int(rng.integers(start, stop))


def sample_log_uniform(low: float, high: float, rng: Generator) -> int:
    """Return an integer from `low` to `high`, inclusive, whose logarithm is about uniform."""
    return int(np.exp(rng.uniform(np.log(low), np.log(max(low, high) + 1))))
