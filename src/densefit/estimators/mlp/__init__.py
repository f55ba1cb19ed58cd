"""`MLPClassifier` and `MLPRegressor`: scikit-learn's models on densefit's trainer."""
