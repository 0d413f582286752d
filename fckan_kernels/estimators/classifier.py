"""Classification into one of several classes, or with several labels at once."""

from typing import Any, Self

import numpy as np
import torch
from scipy.optimize import minimize
from scipy.special import expit, log_expit, log_softmax, logit, softmax
from sklearn.base import ClassifierMixin
from sklearn.utils import Tags, column_or_1d
from sklearn.utils.multiclass import check_classification_targets
from torch import Tensor, nn

from ..tables.columns import Array
from .estimator import FCKANEstimator
from .fitting import Objective

# This many rows' worth of the targets is spread evenly, which gives classes that separate a finite slope.
DOUBTFUL_ROWS = 1.0
TINY = 1e-12


# Targets are `[rows, 2, outputs]`: the linear model's logits, and the zeros and ones.
def _label_loss(outputs: Tensor, targets: Tensor, reduction: str = "mean") -> Tensor:
    start, truth = targets.unbind(1)
    return nn.functional.binary_cross_entropy_with_logits(outputs + start, truth, reduction=reduction)


def _class_loss(outputs: Tensor, targets: Tensor, reduction: str = "mean") -> Tensor:
    start, truth = targets.unbind(1)
    return nn.functional.cross_entropy(outputs + start, truth, reduction=reduction)


# Brier's score, near 1 at chance. A few confident misses raise the log loss while the rest still improves.
def _label_error(outputs: Tensor, targets: Tensor) -> Tensor:
    return 3 * ((outputs + targets[:, 0]).sigmoid() - targets[:, 1]).square().mean(1)


def _class_error(outputs: Tensor, targets: Tensor) -> Tensor:
    return 1.5 * ((outputs + targets[:, 0]).softmax(1) - targets[:, 1]).square().sum(1)


class FCKANClassifier(ClassifierMixin, FCKANEstimator):
    """An FC-KAN for classification, on raw columns. `FCKANEstimator` lists the arguments.

    Example:
        >>> from sklearn.datasets import load_wine
        >>> X, y = load_wine(return_X_y=True)
        >>> FCKANClassifier(random_state=0).fit(X, y).score(X, y) > 0.95
        True
    """

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags

    @torch.inference_mode(False)
    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """`y` has a label for each row, or is a `[rows, labels]` table of zeros and ones."""
        cells, targets, weights = self._validated(X, y, sample_weight)
        y = y.toarray() if hasattr(y, "toarray") else np.asarray(y)
        check_classification_targets(y)
        self._multilabel = targets.shape[1] > 1
        if self._multilabel:
            if not np.isin(y, (0, 1)).all():
                raise ValueError(f"expected a table of labels to hold 0 and 1, got {np.unique(y).tolist()}")
            self.classes_, self._label_dtype = np.arange(y.shape[1]), y.dtype
            truth, strata = y.astype(float), np.zeros(len(y), dtype=np.intp)
        else:
            self.classes_, strata = np.unique(column_or_1d(y, warn=True), return_inverse=True)
            truth = (strata[:, None] == np.arange(self._separate, len(self.classes_))).astype(float)
        self._fit(cells, truth[weights > 0], weights[weights > 0], strata[weights > 0])
        return self

    @property
    def _separate(self) -> int:
        """1 if each output is the log-odds of its own question, as the one output of two classes is."""
        return int(self._multilabel or len(self.classes_) == 2)

    def _chances(self, logits: Array) -> Array:
        return expit(logits) if self._separate else softmax(logits, axis=1)

    def _link(self) -> tuple[list[str], str]:
        if self._multilabel:
            return self.target_names_, "sigmoid"
        return [str(each) for each in self.classes_], "binary" if self._separate else "softmax"

    def _objective(self, left_out: Array, y: Array, weights: Array) -> tuple[Objective, Array, Array]:
        """The linear model's scores become logits by the one factor and the shifts that suit unseen rows."""
        shares, outputs = weights / weights.sum(), y.shape[1]
        even = 1 / (2 if self._separate else outputs)
        soft, mean = y + (even - y) * DOUBTFUL_ROWS / (len(y) + DOUBTFUL_ROWS), shares @ left_out
        spread = np.sqrt(shares @ np.square(left_out - mean).mean(1)) + TINY
        scores = (left_out - mean) / spread

        def loss(point: Array) -> tuple[float, Array]:
            logits = point[0] * scores + point[1:]
            if self._separate:
                logs = soft * log_expit(logits) + (1 - soft) * log_expit(-logits)
            else:
                logs = soft * log_softmax(logits, axis=1)
            misses = self._chances(logits) - soft
            return -shares @ logs.sum(1), np.append(shares @ (misses * scores).sum(1), shares @ misses)

        first = np.append(0, (logit if self._separate else np.log)(shares @ soft))
        bounds = [(0, None), *[(None, None)] * outputs]
        slope, *shifts = minimize(loss, first, jac=True, bounds=bounds, options={"maxiter": 30}).x
        functions = (_label_loss, _label_error) if self._separate else (_class_loss, _class_error)
        factor = np.full(outputs, slope / spread)
        return Objective(*functions, torch.ones(outputs)), factor, shifts - factor * mean

    def _network_targets(self, y: Array, start: Array) -> Array:
        return np.stack([start, y], axis=1)

    def _mean_shift(self, outputs: Array, y: Array, weights: Array) -> Array:
        link, shift = logit if self._separate else np.log, np.zeros(y.shape[1])

        def mean(chances: Array) -> Array:
            return link(np.average(chances, axis=0, weights=weights).clip(TINY, 1 - TINY))

        for _ in range(5):
            shift += mean(y) - mean(self._chances(outputs + shift))
        return shift

    def decision_function(self, X: Any) -> Array:
        """A logit for each class or label; for two classes, the log-odds of the second."""
        logits = self._outputs(self._cells(X))
        return logits[:, 0] if len(self.classes_) == 2 and not self._multilabel else logits

    def predict_proba(self, X: Any) -> Array:
        """`[rows, classes]`, in the order of `classes_`."""
        logits = self.decision_function(X)
        return self._chances(np.stack([-logits, logits], axis=1) if logits.ndim == 1 else logits)

    def predict_log_proba(self, X: Any) -> Array:
        """The logarithm of `predict_proba`."""
        with np.errstate(divide="ignore"):
            return np.log(self.predict_proba(X))

    def predict(self, X: Any) -> Any:
        """The likeliest class, or each label that is more likely than not."""
        chances = self.predict_proba(X)
        if self._multilabel:
            return (chances > 0.5).astype(self._label_dtype)
        return self.classes_[chances.argmax(1)]
