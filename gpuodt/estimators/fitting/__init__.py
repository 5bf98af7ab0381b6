"""The steps of a fit that the estimators share: parameters, input, training and warnings."""
