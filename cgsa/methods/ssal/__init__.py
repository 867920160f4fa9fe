"""SSAL and SSAL†: adaptation with source data, guided by the uncertainty of detections."""
