"""A model's scores, and an HTML report with charts."""
