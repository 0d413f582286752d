"""Forms of a problem in which its law may be simpler: another target, or sums of inputs as variables."""

import itertools
from collections.abc import Callable, Iterator

import numpy as np

from ..expressions.fitting import evaluate
from ..expressions.rounding import Scored
from ..expressions.sample import Sample
from ..expressions.simplify import simplify
from ..expressions.tree import SUM, Array, Factor, Product

Restore = Callable[[Product], Product]
# Two gradients this near to parallel, by the sine of their angle, suggest that the inputs act as one.
PARALLEL = 0.35
# The powers of the target that are searched. 0 stands for its logarithm.
POWERS: tuple[int, ...] = (2, -1, 0, -2)
# A target counts as having one sign if this share of its rows do. The others get no weight.
ONE_SIGN = 0.9
# Rows whose power of the target is past e to this power get no weight, since their squares would overflow.
MAX_LOGARITHM = 100
# A fitted exponent this near to a multiple of 1/2 is taken for that multiple.
NEARLY_PLAIN = 0.1


def _sign_carrier(sample: Sample) -> Array:
    """The exponents, 0 or 1, of the product of signed variables whose sign `y` follows most often."""
    options = np.array(
        list(itertools.product(*(range(1 + each) for each in sample.signed.tolist()))), dtype=float
    )
    agreement = abs(np.sign(sample.monomials(options, options == 1)) @ np.sign(sample.y))
    return options[agreement.argmax()] * (agreement.max() > (2 * ONE_SIGN - 1) * sample.rows)


def targets(
    sample: Sample, knee: int, powers: tuple[int, ...] = POWERS
) -> Iterator[tuple[int, Sample, Restore]]:
    """Each of the `powers`, the sample with that power of `y` as its target, and the way back to `y`.

    `y` is first divided by the variables that give it its sign. If it still has both signs, only its
    reciprocal is given, since no other power leads back to it.
    """
    carrier = _sign_carrier(sample)
    y = np.nan_to_num(sample.y / sample.monomials(carrier, carrier == 1), posinf=0, neginf=0)
    unit = (np.sign(np.median(y)) or 1) * np.median(abs(y))
    usable = y / unit > 0
    if usable.mean() < ONE_SIGN:
        usable, powers = y != 0, tuple(each for each in powers if each == -1)
    relative = np.where(usable, y / unit, 1)
    precision = (usable * sample.sensitivity(sample.y, knee) * sample.y) ** 2
    for power in powers:

        def restore(root: Product, power: int = power) -> Product:
            return Product.of(
                unit, carrier, Factor(SUM, [root], 1 / power) if power else Factor("exp", [root])
            )

        # The weights make an error count as it did in y. They come from noisy values, so they are capped.
        target = relative**power if power else np.log(relative)
        fits = (abs(np.log(abs(target))) < MAX_LOGARITHM) | (power == 0)
        weights = np.where(fits, precision / (target**2 if power else 1), 0)
        weights = np.minimum(weights, np.quantile(weights, 0.9))
        if np.isfinite(weights).all() and weights.any():
            yield power, sample.with_target(np.where(fits, target, 1), weights / weights.max()), restore


def remainder(sample: Sample, tree: Scored) -> tuple[Sample, Restore] | None:
    """The sample without the variables that only multiply `tree` by a plain power, and the way back.

    Even a rough formula tends to have those powers right, and the rest is easier to find in fewer variables.
    """
    root = simplify(tree.root.copy(), sample)
    inside = root.constant(1, *root.factors).variables()
    halves = (2 * root.exponents).round() / 2
    outside = ~inside & ~sample.has_zero & (halves != 0) & (abs(root.exponents - halves) < NEARLY_PLAIN)
    if outside.all() or not outside.any():
        return None
    front, kept = Product.of(1, halves * outside), np.flatnonzero(~outside).tolist()
    scales = evaluate(front, sample)
    y = sample.y / scales
    # Dividing leaves relative noise as it is, and magnifies absolute noise where the divisor is small.
    sizes = abs(scales) * np.median(abs(y))
    shares = sizes / np.hypot(sizes, min(sample.knees[tree.knee], sizes.max()))
    flags = sample.signed[kept], sample.has_zero[kept]
    if not (np.isfinite(y).all() and shares.max() > 0):
        return None

    def restore(root: Product) -> Product:
        root = _substitute(root, kept, [], y, sample.width)
        root.multiply(front)
        return root

    return Sample(sample.x[kept], y, sample.weights * shares**2, *flags, evidence=sample.evidence), restore


def _pairs(gradients: Array) -> list[tuple[float, int, int, float]]:
    """Disjoint `(sine, i, j, b)` such that the output seems to depend on `x[i] + b·x[j]`, surest first."""
    sizes = np.linalg.norm(gradients, axis=1) + 1e-300
    units = gradients / sizes[:, None]
    units = units / (np.linalg.norm(units, axis=0) + np.median(np.linalg.norm(units, axis=0)) + 1e-300)
    found = []
    taken: set[int] = set()
    for i, j in itertools.combinations(range(len(units)), 2):
        cosine = units[i] @ units[j] / (np.linalg.norm(units[i]) * np.linalg.norm(units[j]) + 1e-300)
        ratio = sizes[j] / sizes[i]
        found.append(
            (np.sqrt(max(1 - cosine**2, 0)), i, j, np.sign(cosine) * (1 if 0.8 < ratio < 1.25 else ratio))
        )
    pairs = []
    for pair in sorted(found):
        if pair[0] < PARALLEL and taken.isdisjoint(pair[1:3]):
            pairs.append(pair)
            taken.update(pair[1:3])
    return pairs


def _substitute(root: Product, kept: list[int], pairs: list, sums: Array, width: int) -> Product:
    """`root`, in the `kept` variables and then the `sums` of `pairs`, in the `width` original ones."""
    for term in list(root.terms()):
        exponents, odd, free = (np.zeros(width, dtype) for dtype in (float, bool, bool))
        for whole, part in ((exponents, term.exponents), (odd, term.odd), (free, term.free)):
            whole[kept] = part[: len(kept)]
        for k, (_, i, j, b) in enumerate(pairs):
            if power := float(term.exponents[len(kept) + k]):
                signed, sign = (sums[k] < 0).any() and (sums[k] > 0).any(), np.sign(np.median(sums[k])) or 1
                terms = [
                    Product.of(sign, np.eye(width)[i], exact=True),
                    Product.of(sign * b, np.eye(width)[j]),
                ]
                term.coefficient *= sign if signed and term.odd[len(kept) + k] else 1
                free_power = bool(term.free[len(kept) + k]) and not signed
                term.factors.append(Factor(SUM, terms, float(round(power)) if signed else power, free_power))
        term.exponents, term.odd, term.free = exponents, odd, free
    return root


def combinations(sample: Sample, gradients: Array) -> Iterator[tuple[Sample, Restore]]:
    """The sample with sums and differences of inputs in the place of those inputs, and the way back."""
    pairs = _pairs(gradients)
    counts = sorted(
        range(1, len(pairs) + 1), key=lambda n: (pairs[n - 1][0] + 0.02) / (pairs[n][0] if pairs[n:] else 0.5)
    )
    for count in counts[:2]:
        chosen = pairs[:count]
        kept = [k for k in range(sample.width) if all(k not in pair[1:3] for pair in chosen)]
        sums = np.array([sample.x[i] + b * sample.x[j] for _, i, j, b in chosen])
        signed = np.asarray((sums < 0).any(1) & (sums > 0).any(1))
        x = np.vstack([sample.x[kept], np.where(signed[:, None], sums, abs(sums))])
        flags = np.append(sample.signed[kept], signed), np.append(sample.has_zero[kept], (sums == 0).any(1))

        def restore(
            root: Product, kept: list[int] = kept, chosen: list = chosen, sums: Array = sums
        ) -> Product:
            return _substitute(root, kept, chosen, sums, sample.width)

        yield sample.with_variables(x, *flags), restore
