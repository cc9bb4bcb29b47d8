"""ONNX models, with their 1-D convolutions run by autoconv and the rest by ONNX Runtime."""

from .explanation import SessionExplanation
from .session import InferenceSession

__all__ = ["InferenceSession", "SessionExplanation"]
