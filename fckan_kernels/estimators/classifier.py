"""Classification into one of several classes, or with several labels at once."""

from typing import Any, Self

import numpy as np
import torch
from scipy.special import expit, softmax
from sklearn.base import ClassifierMixin
from sklearn.utils import Tags, check_array, column_or_1d
from sklearn.utils.multiclass import check_classification_targets, is_multilabel
from torch import Tensor, nn

from .estimator import FCKANEstimator, weighted_rows
from .scaling import Array

# Gives the loss a minimum on classes that separate, where the logits would otherwise grow for ever.
SMOOTHING = 0.01


class FCKANClassifier(ClassifierMixin, FCKANEstimator):
    """An FC-KAN for classification, on raw columns. `FCKANEstimator` lists the arguments.

    Example:
        >>> from sklearn.datasets import load_wine
        >>> X, y = load_wine(return_X_y=True)
        >>> FCKANClassifier(random_state=0).fit(X, y).score(X, y) > 0.95
        True
    """

    _SMALL_LOSS = 0.08

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags

    @torch.inference_mode(False)
    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """`y` has a label for each row, or is a `[rows, labels]` table of zeros and ones."""
        X, y, weights = self._validated(X, y, sample_weight)
        check_classification_targets(y)
        self._multilabel = is_multilabel(y)
        if self._multilabel:
            y = check_array(y, dtype=None, input_name="y")
            if not np.isin(y, (0, 1)).all():
                raise ValueError(f"expected a table of labels to hold 0 and 1, got {np.unique(y).tolist()}")
            self.classes_, self._label_dtype = np.arange(y.shape[1]), y.dtype
        else:
            self.classes_, y = np.unique(column_or_1d(y, warn=True), return_inverse=True)
        weights, X, y = weighted_rows(weights, X, y)
        rows, seed = self._split(X, weights, np.zeros(len(y), dtype=np.intp) if self._multilabel else y)
        targets, outputs = torch.tensor(y, dtype=torch.int64), len(self.classes_)
        if self._multilabel or outputs == 2:
            targets = targets.reshape(len(y), -1).float() * (1 - SMOOTHING) + SMOOTHING / 2
            outputs = targets.shape[1]
        self._adopt(self._search(rows._replace(y=targets), outputs, seed))
        return self

    def _loss(self, outputs: Tensor, targets: Tensor) -> Tensor:
        if targets.dim() == 2:
            return nn.functional.binary_cross_entropy_with_logits(outputs, targets, reduction="none")
        return nn.functional.cross_entropy(outputs, targets, reduction="none", label_smoothing=SMOOTHING)

    def decision_function(self, X: Any) -> Array:
        """A logit for each class or label; for two classes, the log-odds of the second."""
        logits = self._outputs(X)
        return logits[:, 0] if len(self.classes_) == 2 and not self._multilabel else logits

    def predict_proba(self, X: Any) -> Array:
        """`[rows, classes]`, in the order of `classes_`."""
        logits = self.decision_function(X)
        if self._multilabel:
            return expit(logits)
        return expit(np.stack([-logits, logits], axis=1)) if logits.ndim == 1 else softmax(logits, axis=1)

    def predict_log_proba(self, X: Any) -> Array:
        """The logarithm of `predict_proba`."""
        return np.log(self.predict_proba(X))

    def predict(self, X: Any) -> Any:
        """The likeliest class, or each label that is more likely than not."""
        chances = self.predict_proba(X)
        return (
            (chances > 0.5).astype(self._label_dtype)
            if self._multilabel
            else self.classes_[chances.argmax(1)]
        )
