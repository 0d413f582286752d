import pytest
from sklearn.utils.estimator_checks import (
    check_dataframe_column_names_consistency,
    check_estimator,
    parametrize_with_checks,
)

from fckan_kernels.estimators import FCKANClassifier, FCKANRegressor

# Enough epochs to pass the checks of accuracy; the slow test has the defaults.
QUICK = [FCKANClassifier(max_iter=10), FCKANRegressor(max_iter=10)]


def expected_failures(_):
    return {"check_sample_weight_equivalence_on_dense_data": "repeated rows make other batches than weights"}


@parametrize_with_checks(QUICK, expected_failed_checks=expected_failures)
def test_passes_scikit_learns_check(estimator, check):
    check(estimator)


@pytest.mark.slow
@pytest.mark.parametrize("kind", [FCKANClassifier, FCKANRegressor])
def test_passes_every_check_with_default_settings(kind):
    check_estimator(kind(), expected_failed_checks=expected_failures(kind))


@pytest.mark.parametrize("estimator", QUICK)
def test_checks_the_names_of_columns(estimator):
    check_dataframe_column_names_consistency(type(estimator).__name__, estimator)
