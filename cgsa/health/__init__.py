"""Judging a run without labels: which checkpoint to deliver, and when to give up."""
