"""Selection among the candidate grids of an ambiguous sheet, by solving each."""

from collections.abc import Callable

from distjig.config.custom_measure import CustomMeasure
from distjig.config.options import Options
from distjig.core.errors import InputError
from distjig.core.layout import Layout
from distjig.inputs.bag import Bag
from distjig.postprocess.sheet_checks import select_best_grid


def select_grid(bag: Bag, options: Options, solve_layout: Callable[[Bag], Layout]) -> Bag:
    """Return `bag` or one of its alternative bags, among those that the measure accepts."""
    sheets = bag.profile.sheets
    if not sheets or not sheets.alternative_bags or options.shape or options.puzzles:
        return bag
    candidates = [bag, *sheets.alternative_bags]
    measure = options.measure
    if isinstance(measure, CustomMeasure) and not callable(measure.implementation):
        from distjig.selection.custom_scores import has_score_table_shape

        # A score table is indexed by the pieces of one grid, so it cannot compare grids.
        table = measure.implementation
        matching = (
            candidate for candidate in candidates if has_score_table_shape(table, len(candidate))
        )
        return next(matching, bag)
    accepted = []
    layouts = []
    errors = []
    for candidate in candidates:
        try:
            layouts.append(solve_layout(candidate))
            accepted.append(candidate)
        except InputError as error:  # a custom function may return scores for one grid only
            if not isinstance(measure, CustomMeasure):
                raise
            errors.append(error)
    if not accepted:
        raise errors[0]
    return select_best_grid(accepted, layouts)
