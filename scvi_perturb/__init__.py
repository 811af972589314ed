"""Predict how single cells respond to a perturbation."""
