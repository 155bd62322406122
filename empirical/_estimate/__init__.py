"""Estimators. They see a classifier only through its margin, and know nothing of files.

The margin at an input is the own score minus the best rival's; the input is wrong when it is
at most 0. Time is counted in units of t and length in units of σ = √t, so a path runs for time 1
and ends at a standard normal point Z. Long vectors stay on the model's device; the few numbers
per sample that steer the work are numpy arrays. docs/estimator.md describes the method.
"""
