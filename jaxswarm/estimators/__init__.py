"""The four scikit-learn estimators, and saving and loading them."""
