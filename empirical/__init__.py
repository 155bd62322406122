"""Monte Carlo on classifiers."""
