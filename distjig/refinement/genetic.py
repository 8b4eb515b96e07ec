"""A genetic algorithm for one rectangular puzzle, after Sholomon, David and Netanyahu (2013)."""

from math import comb, log
from operator import attrgetter
from typing import NamedTuple

import numpy as np

from distjig.compatibility.calibration import compute_sinkhorn_potentials
from distjig.config.parameters import FILLING, GENETIC
from distjig.core.arrays import FloatArray, IntArray
from distjig.core.geometry import get_side, repeat_per_side
from distjig.core.layout import Layout
from distjig.refinement.crossover import (
    PARENT_COUNT,
    CrossoverScores,
    ParentEdges,
    grow_offspring,
    make_crossover_workspace,
)
from distjig.refinement.grid import get_cell_content

CANDIDATES_PER_SIDE = 24
# A small offspring budget shrinks the population, to keep this many generations per individual.
MIN_GENERATIONS_PER_INDIVIDUAL = 1.4
# Nats by which an offspring must exceed its first parent's fitness to replace it.
MIN_IMPROVEMENT = 1e-3
# Multiples of `GENETIC.max_inheritance_bonus` for the seams of the initial layout. The first
# individual reproduces that layout, so that its shape is not lost by chance; every third is biased.
FIRST_INDIVIDUAL_BIAS = 3
BIASED_INDIVIDUAL_BIAS = 0.5
BIASED_INDIVIDUAL_INTERVAL = 3
# Exclusive upper bound of the Chebyshev radius within which an offspring inherits no bonus.
MUTATION_RADIUS_LIMIT = 4
# Probability that an offspring takes its shape and orientation from its second parent.
SECOND_PARENT_SHAPE_PROBABILITY = 0.1

type Shape = tuple[int, int]  # rows and columns


def compute_hole_cost(cell_count: int, piece_count: int) -> float:
    """Return the cost in nats of a frame's holes, which includes encoding their positions.

    Without it a larger frame would win, since holes can replace a layout's worst seams.
    """
    if cell_count <= piece_count:
        return 0.0
    return GENETIC.unplaced_penalty + log(comb(cell_count, piece_count))


class Individual(NamedTuple):
    """An arrangement of the pieces in a frame."""

    total_score: float  # of its seams
    shape: Shape
    neighbor_side: IntArray  # (side_count,)
    layout: Layout  # of puzzle 0

    @property
    def fitness(self) -> float:
        """The total score minus the cost of the holes."""
        return self.total_score - compute_hole_cost(self.shape[0] * self.shape[1], len(self.layout))


def build_crossover_scores(scores: FloatArray, rotation_step: int) -> CrossoverScores:
    """Return the clipped `scores` (side_count, side_count), with potentials and candidates.

    The scores are clipped at the objective's asymptote, so that above it they remain log-odds.
    """
    potential = compute_sinkhorn_potentials(scores, rotation_step)
    potential = potential - np.float32(GENETIC.neighbor_bonus / 2)
    candidate_count = min(CANDIDATES_PER_SIDE, (len(scores) - 4) // rotation_step)
    costs = potential - scores
    candidates = np.argpartition(costs, candidate_count - 1, 1)[:, :candidate_count]
    order = np.argsort(np.take_along_axis(costs, candidates, 1), 1, "stable")
    candidates = np.take_along_axis(candidates, order, 1)
    clipped_scores = np.maximum(scores, -FILLING.max_seam_cost)
    return CrossoverScores(clipped_scores, potential, candidates, rotation_step)


def run_genetic_algorithm(
    scores: CrossoverScores,
    shapes: list[Shape],
    initial_neighbor_side: IntArray,
    max_offspring: int,
    seed: int,
) -> Individual:
    """Return the fittest arrangement in any of `shapes` after at most `max_offspring` crossovers.

    Part of the initial population is biased toward the seams `initial_neighbor_side`.
    """
    rng = np.random.default_rng(seed)
    operators = GeneticOperators(scores, shapes, rng)
    affordable_size = int(np.sqrt(max_offspring / MIN_GENERATIONS_PER_INDIVIDUAL))
    population_size = min(GENETIC.population_size, affordable_size)
    population = [
        operators.create_initial_individual(index, initial_neighbor_side)
        for index in range(population_size)
    ]
    stalled_generations = 0
    for _ in range(max_offspring // population_size):
        stalled_generations += 1
        for index, mate_index in enumerate(rng.permutation(population_size)):
            offspring = operators.create_offspring(population[index], population[mate_index])
            if offspring.fitness > population[index].fitness + MIN_IMPROVEMENT:
                population[index] = offspring
                stalled_generations = 0
        if stalled_generations * population_size >= GENETIC.max_stalled_offspring:
            break
    return max(population, key=attrgetter("fitness"))


class GeneticOperators:
    """Creates individuals, all in one crossover workspace."""

    def __init__(
        self, scores: CrossoverScores, shapes: list[Shape], rng: np.random.Generator
    ) -> None:
        self._scores = scores
        self._shapes = shapes
        self._rng = rng
        self._piece_count = len(scores.potential) // 4
        self._workspace = make_crossover_workspace(self._piece_count, *np.max(shapes, 0))

    def create_initial_individual(self, index: int, neighbor_side: IntArray) -> Individual:
        """Return the fittest of one arrangement per shape. `index` sets the bias to the seams."""
        if index == 0:
            bias: float = FIRST_INDIVIDUAL_BIAS
        elif index % BIASED_INDIVIDUAL_INTERVAL == 0:
            bias = BIASED_INDIVIDUAL_BIAS
        else:
            bias = 0.0
        parent_sides = np.stack([neighbor_side] * PARENT_COUNT).astype(np.int64)
        bonus = np.full(parent_sides.shape, GENETIC.max_inheritance_bonus * bias, np.float32)
        rotation_step = self._scores.rotation_step
        top_sides = rotation_step * self._rng.integers(
            4 * self._piece_count // rotation_step, size=len(self._shapes)
        )
        individuals = (
            self._grow_individual(parent_sides, bonus, GENETIC.max_mutation_noise, content, shape)
            for content, shape in zip(get_cell_content(top_sides, 0), self._shapes, strict=True)
        )
        return max(individuals, key=attrgetter("fitness"))

    def create_offspring(self, first: Individual, second: Individual) -> Individual:
        """Return a mutated crossover of the parents `first` and `second`."""
        rng = self._rng
        bonus = rng.random((PARENT_COUNT, 4 * self._piece_count), np.float32)
        bonus *= np.float32(GENETIC.max_inheritance_bonus)
        # No bonus applies around one piece, so that seams common to all individuals can change.
        center_piece, start_piece = rng.integers(self._piece_count, size=2)
        row = first.layout.row
        col = first.layout.col
        distance = np.maximum(abs(row - row[center_piece]), abs(col - col[center_piece]))
        bonus[:, repeat_per_side(distance < rng.integers(MUTATION_RADIUS_LIMIT))] = 0
        parent_sides = np.stack([first.neighbor_side, second.neighbor_side])
        template = second if rng.random() < SECOND_PARENT_SHAPE_PROBABILITY else first
        noise_range = GENETIC.max_mutation_noise * rng.random()
        content = get_side(start_piece, template.layout.quarter_turns[start_piece])
        return self._grow_individual(parent_sides, bonus, noise_range, content, template.shape)

    def _grow_individual(
        self,
        parent_sides: IntArray,
        bonus: FloatArray,
        noise_range: float,
        start_content: int,
        shape: Shape,
    ) -> Individual:
        workspace = self._workspace
        parents = ParentEdges(parent_sides, bonus, noise_range, int(self._rng.integers(2**40)))
        total_score = grow_offspring(self._scores, parents, workspace, int(start_content), *shape)
        return Individual(total_score, shape, workspace.neighbor_side.copy(), workspace.to_layout())
