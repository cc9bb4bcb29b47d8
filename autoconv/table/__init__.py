"""Measured times: what they are measured on, how they are stored, and what they predict."""
