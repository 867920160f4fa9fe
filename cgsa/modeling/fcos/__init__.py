"""FCOS, the detector of SSAL."""
