"""Saving models, and loading ours and published ones strictly."""
