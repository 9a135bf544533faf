"""For each model family, one step of its stream as a function of arrays, which `export` traces into ONNX."""
