"""Fitting, prediction, discovery and evaluation of classifiers."""
