"""Torch modules. Only training imports them; a trained network is stored as ONNX or safetensors."""
