"""Speed and accuracy benchmarks. Run each from the project root: python -m benchmarks.NAME."""
