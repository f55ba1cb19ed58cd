"""Ensembles for tables: the pipeline behind every interface, and how it is fitted.

Loading a pipeline and predicting with it imports no scikit-learn.
"""
