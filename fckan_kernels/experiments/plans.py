"""Which runs each experiment needs. A plan maps each row of its table to that row's first seed."""

import dataclasses

from . import paper
from .candidates import BEST_FOR_BASELINES, CANDIDATES, describe
from .recipes import BEST, EPOCHS, PAPER, Recipe
from .settings import Model, Settings

Plan = dict[tuple[str, ...], Settings]

OURS = "FC-KAN"
FAMILIES = {OURS: Model("FCKAN"), "matched_mlp": Model("matched_mlp"), "spline_mlp": Model("spline_mlp")}
VARIANTS = {
    "FC-KAN, quadratic": Model("FCKAN", combine="quadratic"),
    "FC-KAN, every layer": Model("FCKAN", combine_at="every_layer"),
    "FC-KAN, learned grid": Model("FCKAN", learn_grid=True),
}
# The first epoch compiles kernels and captures graphs, so only the later ones count.
TIMED_EPOCHS = 4


def _rows(data: str, models: dict[str, Model], recipe: Recipe = PAPER) -> Plan:
    return {(label,): Settings(data, model, recipe, EPOCHS[data]) for label, model in models.items()}


def kinds(data: str) -> Plan:
    return _rows(data, paper.KINDS)


def models(data: str) -> Plan:
    return _rows(data, paper.OTHERS | paper.PAIRS)


def combiners(data: str) -> Plan:
    return _rows(data, paper.COMBINERS)


def subsets(data: str) -> Plan:
    return {
        (*row, f"{100 * fraction:g} %"): dataclasses.replace(settings, fraction=fraction)
        for row, settings in _rows(data, paper.PAIRS).items()
        for fraction in paper.SUBSETS
    }


def search(data: str) -> Plan:
    return {
        (describe(recipe), label): Settings(data, model, recipe, EPOCHS[data], validation=True)
        for recipe in CANDIDATES[data]
        for label, model in FAMILIES.items()
    }


def best(data: str) -> Plan:
    """Each family with the recipe that the search chose for it."""
    recipes = {OURS: BEST[data]} | BEST_FOR_BASELINES[data]
    return {(label,): Settings(data, FAMILIES[label], recipes[label], EPOCHS[data]) for label in FAMILIES}


def questions(data: str) -> Plan:
    """Every model with the same recipe."""
    return _rows(data, FAMILIES | VARIANTS | {"mlp": Model("mlp")}, BEST[data])


def timed(plan: Plan, hardware: str) -> Plan:
    return {
        row: dataclasses.replace(settings, epochs=min(settings.epochs, TIMED_EPOCHS), timed_on=hardware)
        for row, settings in plan.items()
    }
