"""Running a trained PGA: on recorded episodes, as a policy, and as an ONNX graph."""
