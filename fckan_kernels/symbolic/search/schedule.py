"""The order of a search, and its effort, which is counted in trees grown so that a result repeats."""

import math

from . import prices, smoother, views
from .beam import Beam
from .fitting import evaluate
from .moves import Mover
from .rounding import Scored, refit, released, score
from .sample import Sample, warped
from .simplify import simplify

# Structures are sought on a few rows, which count for fewer still, so that a rough fit does not pay for
# fitting every exponent. The best are then judged on all the rows.
ROWS, EVIDENCE = 320, 120
FIRST, IN_A_VIEW, LATER, LAST = 3, 2, 10, 2
FINALISTS = 8
# Residuals whose `pattern` is below this are noise.
NO_PATTERN = 3.5


def pattern(tree: Scored, sample: Sample) -> float:
    values = evaluate(tree.root, sample)
    return smoother.pattern(sample.x, values, sample.residuals(values, tree.knee))


def numbers(tree: Scored, sample: Sample) -> int:
    return prices.price(tree.root, sample)[1]


class Search:
    def __init__(self, sample: Sample, functions: frozenset[str], max_size: int) -> None:
        self.sample, self.functions, self.max_size = sample, functions, max_size
        self.beam = Beam(Mover(sample.take(slice(ROWS), EVIDENCE), functions), max_size)
        self._patterns: dict[float, float] = {}

    def _explained(self) -> bool:
        """Whether the best tree leaves only noise."""
        best = self.beam.best
        if best.error not in self._patterns:
            whole = refit(best.root.copy(), self.sample, best.knee)
            self._patterns[best.error] = (
                pattern(whole, self.sample) if math.isfinite(whole.cost) else math.inf
            )
        return self._patterns[best.error] < NO_PATTERN

    def _done(self, most_numbers: int) -> bool:
        """Whether the best tree is exact, or has few fitted numbers, has been grown and leaves noise."""
        beam = self.beam
        if beam.exact:
            return True
        return (
            numbers(beam.best, beam.sample) <= most_numbers and beam.is_grown(beam.best) and self._explained()
        )

    def _explore(self, beam: Beam, trees: int) -> None:
        envelope = beam.start()
        for k in range(trees + 1):
            if beam.exact or (beam is self.beam and k and self._done(2)):
                break
            beam.grow(None if k else envelope)

    def _adopt(self, source: Beam, restore: views.Restore, beam: Beam) -> None:
        for tree in source.ranked()[:3]:
            if not beam.exact:
                root = simplify(restore(tree.root.copy()), beam.sample)
                beam.finish(
                    refit(released(root, beam.sample, absent=False, inner=False), beam.sample, beam.best.knee)
                )

    def _try_targets(self, beam: Beam) -> None:
        for power, sample, restore in views.targets(beam.sample, beam.best.knee):
            if beam.exact or (beam is self.beam and self._done(2)):
                break
            view = Beam(beam.mover.for_target(sample), self.max_size)
            view.start()
            if power == 0 and not view.exact:
                view.add_curves(view.constant)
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
            if self._done(2):
                break
            view = Beam(Mover(combined, self.functions), self.max_size)
            self._explore(view, IN_A_VIEW)
            if view.best.cost < beam.best.cost + beam.sample.evidence:
                self._try_targets(view)
            self._adopt(view, restore, beam)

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
        for _ in range(LAST):
            if not (final.exact or final.is_grown(final.best)):
                final.grow(final.best)
        return final

    def run(self) -> Beam:
        self._explore(self.beam, FIRST)
        for step in (self.beam.add_curves, self.beam.grow):
            if not self._done(2):
                step(self.beam.constant)
        if not self._done(2):
            self._try_combinations()
        self._try_targets(self.beam)
        if not self._done(2):
            self.beam.regrow(self.beam.best)
        for k in range(LATER):
            if self._done(2 if k < LATER // 2 else 99):
                break
            self.beam.grow()
            if k == LATER // 2:
                self.beam.regrow(self.beam.best)
        return self._judge()
