"""A benchmark for medical image registration, segmentation, synthesis, detection and classification on hidden data."""
