"""scikit-learn estimators that take a table as it is."""

from ..tables.columns import TableWarning
from .classifier import FCKANClassifier
from .regressor import FCKANRegressor

__all__ = ["FCKANClassifier", "FCKANRegressor", "TableWarning"]
