export default { resolve: { alias: { "onnxruntime-web": "onnxruntime-web-reprise" } } };
