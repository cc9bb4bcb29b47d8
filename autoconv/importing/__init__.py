"""What the importers from ONNX and from PyTorch share. Nothing here knows either framework."""
