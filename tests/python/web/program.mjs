import * as ort from "onnxruntime-web-reprise";

const session = await ort.InferenceSession.create("model.onnx");
const { y } = await session.run({ x: new ort.Tensor("float32", [1, 2, 3], [3]) });

const onGpu = await ort.InferenceSession.create("model.onnx", {
  preferredOutputLocation: "gpu-buffer",
  extra: { reprise: { memoryBudget: 2e9 } },
});
const first = await onGpu.run({ x: y });
const second = await onGpu.run({ x: first.y });
first.y.dispose();
const numbers = await second.y.getData(true);

console.log(String(numbers));
