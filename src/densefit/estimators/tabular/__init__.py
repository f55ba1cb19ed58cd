"""`TabularClassifier` and `TabularRegressor`: scikit-learn's interface over a `TablePipeline`."""
