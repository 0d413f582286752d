from ..experiments.conftest import fckan, offline  # noqa: F401 (fixtures)
