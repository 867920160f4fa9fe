"""Our RT-DETR."""
