"""Estimators with scikit-learn's interface, and what they share."""
