"""Tables for the estimators, `discover` and the command line: their files, cells and columns."""
