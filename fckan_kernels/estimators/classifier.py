"""Classification into one of several classes, or with several labels at once."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import torch
from sklearn.base import ClassifierMixin
from sklearn.utils import Tags, column_or_1d
from sklearn.utils.class_weight import compute_sample_weight
from sklearn.utils.multiclass import check_classification_targets

from ..models.pipeline import linked
from ..tables.columns import Array
from .arguments import as_weights
from .estimator import FCKANEstimator
from .losses import LogLoss


@dataclass(eq=False, repr=False, kw_only=True)
class FCKANClassifier(ClassifierMixin, FCKANEstimator):
    """An FC-KAN for classification, on raw columns. `FCKANEstimator` lists the other arguments.

    Args:
        class_weight: A factor on the weights of each class's rows, as a dict, or `"balanced"` for classes
            that count alike. The probabilities are then those of the reweighted table.

    Example:
        >>> from sklearn.datasets import load_wine
        >>> X, y = load_wine(return_X_y=True)
        >>> FCKANClassifier(random_state=0).fit(X, y).score(X, y) > 0.95
        True
    """

    class_weight: Any = None

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags

    @torch.inference_mode(False)
    def fit(self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None, time: Any = None) -> Self:
        """`y` has a label for each row, or is a `[rows, labels]` table of zeros and ones.

        `groups` and `time` are as for `FCKANRegressor.fit`.
        """
        examples = self._validated(X, y, sample_weight, groups, time)
        y = y.toarray() if hasattr(y, "toarray") else np.asarray(y)
        check_classification_targets(y)
        self._multilabel = examples.targets.shape[1] > 1
        if self._multilabel:
            if not np.isin(y, (0, 1)).all():
                raise ValueError(f"expected a table of labels to hold 0 and 1, got {np.unique(y).tolist()}")
            self.classes_, self._label_dtype = np.arange(y.shape[1]), y.dtype
            truth = y.astype(float)
        else:
            self.classes_, strata = np.unique(column_or_1d(y, warn=True), return_inverse=True)
            first = int(len(self.classes_) == 2)  # two classes have one output, for the second
            truth = (strata[:, None] == np.arange(first, len(self.classes_))).astype(float)
            examples = examples._replace(holdout=examples.holdout._replace(strata=strata))
        if self.class_weight is not None:
            factors = compute_sample_weight(self.class_weight, y)
            examples = examples._replace(weights=as_weights(examples.weights * factors, len(y)))
        table, link = self._table(examples, truth), self._link()[1]
        if link == "softmax" and table.signs.any():
            raise ValueError(f"expected two classes with monotonic_cst, got {len(self.classes_)}")
        self._fit(table, LogLoss(link))
        return self

    def _link(self) -> tuple[list[str], str]:
        if self._multilabel:
            return self.target_names_, "sigmoid"
        return [str(each) for each in self.classes_], "binary" if len(self.classes_) == 2 else "softmax"

    def decision_function(self, X: Any) -> Array:
        """A logit for each class or label; for two classes, the log-odds of the second."""
        logits = self.as_pipeline()(self._cells(X))
        return logits[:, 0] if len(self.classes_) == 2 and not self._multilabel else logits

    def predict_proba(self, X: Any) -> Array:
        """`[rows, classes]`, in the order of `classes_`."""
        logits = self.decision_function(X)
        return linked(self._link()[1], np.stack([-logits, logits], axis=1) if logits.ndim == 1 else logits)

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
