"""The scikit-learn estimators. `import fastpca` runs this file, so it imports nothing."""
