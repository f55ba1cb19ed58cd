"""Write a model in a form that runs without densefit: ONNX, a C header, or plain JSON."""
