"""Exports for ONNX Runtime and LiteRT. Both are converted from one graph of simple operations, and then tried."""
