"""The order of a search, and its effort, which is counted in trees grown so that a result repeats."""

import itertools
import math
import operator

from ..expressions import prices
from ..expressions.fitting import evaluate
from ..expressions.rounding import Scored, make_plain, refit, released, score, without_parts
from ..expressions.sample import Sample, warped
from ..expressions.simplify import simplify
from ..expressions.tree import SUM, opened
from . import smoother, sparse, views
from .beam import Beam
from .moves import Mover
from .polynomials import exact_ratios, pruned_polynomials, whole_polynomials
from .rewrites import completed_squares, with_faint_factors
from .waves import modulated_wave

# Structures are sought on this many rows, which count as `EVIDENCE` rows, so that a rough fit does not gain
# by fitting every exponent. The best trees are then judged on all the rows.
ROWS, EVIDENCE = 320, 120
# How many trees are grown at the start, in each view, after the views, and on all the rows.
FIRST, IN_A_VIEW, LATER, LAST = 3, 2, 10, 2
# How many of the best trees are judged on all the rows.
FINALISTS = 8
# How many guesses of a logarithm are fitted to see whether the others are worth fitting.
FIRST_LOGARITHMS = 9
# How many of the closest guesses of a logarithm are made plain, besides the two that cost least.
CLOSEST_LOGARITHMS = 5
# A tree with a curve in it may end a search early if its price is at most this. A pricier one with few
# fitted numbers may be an imitation whose exponents were rounded.
SHORT_PRICE = 45.0
# Residuals whose `pattern` is below this many standard deviations are taken for noise.
NO_PATTERN = 3.5
# If an exact tree without one of its parts has a squared error below this, that shorter tree is tried with
# other powers, which may make it exact too.
NEARLY_EXACT = 1e-4


def pattern(tree: Scored, sample: Sample) -> float:
    values = evaluate(tree.root, sample)
    return smoother.pattern(sample.x, values, sample.residuals(values, tree.knee))


class Search:
    """One search on `sample`, for formulas of the given `functions` and of at most `max_size` operations."""

    def __init__(self, sample: Sample, functions: frozenset[str], max_size: int) -> None:
        self.sample, self.functions, self.max_size = sample, functions, max_size
        self.beam = Beam(Mover(sample.take(slice(ROWS), EVIDENCE), functions), max_size)
        self._patterns: dict[float, float] = {}
        self._remainders: set[bytes] = set()

    def _explained(self) -> bool:
        """Whether the best tree leaves only noise."""
        best = self.beam.best
        if best.error not in self._patterns:
            whole = refit(best.root.copy(), self.sample, best.knee)
            self._patterns[best.error] = (
                pattern(whole, self.sample) if math.isfinite(whole.cost) else math.inf
            )
        return self._patterns[best.error] < NO_PATTERN

    def _done(self, any_length: bool = False) -> bool:
        """Whether the best tree is exact, or is short, has been grown and leaves only noise.

        A curve with a fitted number in it may imitate another curve, so such a tree does not count as short.
        """
        beam, best = self.beam, self.beam.best
        curved = any(not factor.is_sum for factor in best.root.all_factors())
        price, numbers = prices.price(best.root, beam.sample)
        short = any_length or (numbers <= 1 and price <= SHORT_PRICE if curved else numbers <= 2)
        return beam.exact or (short and beam.is_grown(best) and self._explained())

    def _explore(self, beam: Beam, trees: int) -> Scored:
        """Start `beam` and grow this many `trees`. Return the product of powers that `|y|` follows."""
        envelope = beam.start()
        if beam is self.beam:
            self._guess()
        for k in range(trees + 1):
            if beam.exact or (beam is self.beam and k and self._done()):
                break
            beam.grow(None if k else envelope)
        return envelope

    def _guess(self) -> None:
        """Offer the beam each kind of first guess."""
        beam, knee = self.beam, min(self.beam.best.knee, 1)
        for kind in (pruned_polynomials, whole_polynomials, sparse.products, sparse.exponential_pairs):
            if not beam.exact:
                beam.offer(kind(beam.mover, knee))
        self._try_exact_ratios(with_functions=False)
        beam.add_function_sums()
        if not beam.exact:
            beam.offer(sparse.monomial_terms(beam.mover, sparse.CANDIDATES).ratios(knee))
        for with_monomial in (False, True) if "log" in self.functions and not beam.exact else ():
            guesses = (refit(root, beam.sample, 0, 20) for root in beam.mover.logarithms(with_monomial))
            fitted = list(itertools.islice(guesses, FIRST_LOGARITHMS))
            if any(each.error < 2 * beam.best.error for each in fitted):
                fitted += guesses
            # Many curves fit alike while their exponents are fitted, so the closest guesses are finished too.
            # Only the right curve still fits once its exponents are rounded.
            cheapest, closest = (sorted(fitted, key=operator.attrgetter(name)) for name in ("cost", "error"))
            for each in {id(each): each for each in (*cheapest[:2], *closest[:CLOSEST_LOGARITHMS])}.values():
                if each.error < 2 * beam.best.error and not beam.exact:
                    beam.finish(each)

    def _add_waves(self) -> None:
        """To a constant, to the best trees that have no function and few terms, and to the best of all."""
        beam = self.beam
        plain = [each for each in beam.ranked() if all(factor.is_sum for factor in each.root.all_factors())]
        short = (next(each for each in plain if len(list(each.root.terms())) <= most) for most in (1, 5))
        for parent in {id(each): each for each in (beam.constant, *short, beam.best)}.values():
            # An exact sum of many waves may be one wave multiplied out.
            if "cos" in self.functions and (not self._done() or len(beam.best.root.all_factors()) > 4):
                beam.add_waves(parent)

    def _add_polynomials(self) -> None:
        """For each term of the best sum that has a function in it, offer that term plus a polynomial.

        The sum's other terms may only be imitating a polynomial.
        """
        beam, best = self.beam, self.beam.best
        terms = opened(best.root).factors[0].terms
        for term in terms if len(terms) > 2 else ():
            if not self._done() and any(factor.function != SUM for factor in term.factors):
                beam.offer(pruned_polynomials(beam.mover, min(best.knee, 1), term))

    def _adopt(self, source: Beam, restore: views.Restore, beam: Beam) -> None:
        for tree in source.ranked()[:3]:
            if not beam.exact:
                root = simplify(restore(tree.root.copy()), beam.sample)
                beam.finish(
                    refit(released(root, beam.sample, absent=False, inner=False), beam.sample, beam.best.knee)
                )
        if (squares := completed_squares(beam.best.root)) is not None:
            beam.finish(score(squares, beam.sample))

    def _try_targets(self, beam: Beam) -> None:
        for power, sample, restore in views.targets(beam.sample, beam.best.knee):
            if beam.exact or (beam is self.beam and self._done()):
                break
            view = Beam(beam.mover.for_target(sample), self.max_size)
            view.start()
            if power == 0 and not view.exact:
                view.add_curves(view.constant)
            if not view.exact:
                view.offer(pruned_polynomials(view.mover, 0))
            view.add_function_sums()
            for _ in range(IN_A_VIEW if power != -2 else 0):
                if not view.exact:
                    view.grow()
            self._adopt(view, restore, beam)

    def _try_combinations(self) -> None:
        sample, beam = self.sample, self.beam
        if sample.width < 2 or sample.rows < 50:
            return
        knee = sample.knees[min(max(beam.best.knee, 1), len(sample.knees) - 1)]
        gradients = smoother.gradients(sample.x, warped(sample.y, knee))[1]
        for combined, restore in views.combinations(beam.sample, gradients):
            if self._done():
                break
            view = Beam(Mover(combined, self.functions), self.max_size)
            self._explore(view, IN_A_VIEW)
            if view.best.cost < beam.best.cost + beam.sample.evidence:
                self._try_targets(view)
            self._adopt(view, restore, beam)

    def _try_remainder(self, tree: Scored) -> None:
        """Search what is left of `y` without the variables that only multiply `tree`."""
        if self._done() or not (view := views.remainder(self.beam.sample, tree)):
            return
        sample, restore = view
        if (key := sample.y.tobytes()) not in self._remainders:
            self._remainders.add(key)
            search = Search(sample, self.functions, self.max_size)
            search._explore(search.beam, 1)
            search._try_exact_ratios(with_functions=True)
            search._try_targets(search.beam)
            if not search._done():
                search._try_combinations()
            self._adopt(search.beam, restore, self.beam)

    def _try_exact_ratios(self, with_functions: bool) -> None:
        """Offer a ratio of polynomials that equals `y`, its square or its logarithm."""
        beam = self.beam
        if not beam.exact:
            beam.offer(exact_ratios(beam.mover, with_functions))
        for _, sample, restore in views.targets(beam.sample, beam.best.knee, powers=(2, 0)):
            if not beam.exact:
                beam.offer(map(restore, exact_ratios(beam.mover.for_target(sample), with_functions)))

    def _judge(self) -> Beam:
        """The best trees, and the best of each size, on all the rows."""
        final = (
            Beam(Mover(self.sample, self.functions), self.max_size)
            if self.sample.rows > EVIDENCE
            else self.beam
        )
        least = math.inf
        ranked = self.beam.ranked()
        for tree in sorted(ranked, key=lambda each: (prices.size(each.root), each.error)):
            if tree.error < least:
                least = tree.error
                final.keep(refit(tree.root.copy(), self.sample, tree.knee))
        for tree in ranked[: 1 if self.beam.exact else FINALISTS]:
            start = released(tree.root, self.sample, absent=False, inner=False)
            final.finish(score(start, self.sample))
        for tree in final.ranked()[: 0 if final.exact else FINALISTS // 2]:
            final.vary_powers(tree)
        if final.exact and len(final.best.root.all_factors()) > 1:  # two factors may be doing the work of one
            for root in list(without_parts(final.best.root, self.sample)):
                if (shorter := refit(root, self.sample, final.best.knee)).error < NEARLY_EXACT:
                    final.vary_powers(shorter)
        for _ in range(LAST):
            if not (final.exact or final.is_grown(final.best)):
                final.grow(final.best)
        if final.exact and (whole := with_faint_factors(final.best.root, self.sample)):
            final.trees = {whole.key(): make_plain(refit(whole, self.sample, final.best.knee), self.sample)}
        return final

    def run(self, give_up: float) -> Beam:
        """The final trees. The search ends early if its first trees leave over `give_up` of the spread."""
        envelope = self._explore(self.beam, FIRST if give_up == math.inf else 1)
        if min(each.error for each in self.beam.trees.values()) > give_up**2:
            return self.beam
        self._add_waves()
        if "cos" in self.functions and self.sample.width <= 3 and not self._done():
            wave = refit(modulated_wave(self.beam.sample), self.beam.sample, 0, 20)
            if wave.error < 2 * self.beam.best.error:
                self.beam.finish(wave)
        for step in (self.beam.add_curves, self.beam.grow):
            if not self._done():
                step(self.beam.constant)
        self._add_polynomials()
        self._try_remainder(self.beam.best)
        if not self._done():
            self._try_combinations()
        self._try_targets(self.beam)
        self._try_remainder(envelope)
        if not self._done():
            self.beam.add_function_sums(ratios=True)
            self._add_waves()
            self.beam.regrow(self.beam.best)
        for k in range(LATER):
            if self._done(any_length=k >= LATER // 2):
                break
            self.beam.grow()
            if k == LATER // 2:
                self.beam.regrow(self.beam.best)
        self._add_polynomials()
        self._try_remainder(self.beam.best)
        return self._judge()
