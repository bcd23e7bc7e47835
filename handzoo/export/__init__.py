"""Export to ONNX, for pictures of any size and any number of hands or tracks."""

from handzoo.export.writer import export_onnx

__all__ = ["export_onnx"]
