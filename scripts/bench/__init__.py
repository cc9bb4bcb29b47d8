"""The benchmark's parts. Import this before NumPy and the peers, which read these settings once."""

import os
import sys

# Where these are set they slow NumPy.
os.environ.pop("OPENBLAS_CORETYPE", None)
os.environ.pop("OPENBLAS_L2_SIZE", None)
# Idle BLAS threads then spin for 2**24 cycles: enough to bridge calls, and short to wait out.
os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "24")

# ONNX Runtime and OpenVINO report usage over the network by default.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]
