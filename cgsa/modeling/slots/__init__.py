"""Hierarchical Slot Awareness (HSA) and its fusion into the queries."""
