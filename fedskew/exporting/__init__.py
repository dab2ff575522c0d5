"""Taking a model away: an ONNX file that goes from raw columns to answers, and its model card."""
