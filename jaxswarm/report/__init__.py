"""Plots of a search and its model, and the HTML report."""
