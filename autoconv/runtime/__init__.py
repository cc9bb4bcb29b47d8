"""Compiled code, threads and memory."""
