import { env, pipeline } from "@huggingface/transformers";

env.allowLocalModels = true;
env.allowRemoteModels = env.useBrowserCache = env.useWasmCache = false;
env.localModelPath = "/models/";
// onnxruntime-web would otherwise ask a CDN for its files.
env.backends.onnx.wasm.wasmPaths = "/ort/";

let submits = 0;
const { submit } = GPUQueue.prototype;
GPUQueue.prototype.submit = function (...words) {
  submits++;
  return submit.apply(this, words);
};

globalThis.infer = async ([task, model, settings, input, options]) => {
  const before = submits;
  const run = await pipeline(task, model, settings);
  const given = input.audio ? new Float32Array(await (await fetch(input.audio)).arrayBuffer()) : input;
  const locations = new Set();
  for (const session of Object.values(run.model.sessions)) {
    const original = session.run.bind(session);
    session.run = (feeds) => {
      for (const [name, tensor] of Object.entries(feeds)) {
        if (name.startsWith("past_key_values") && tensor.size > 0) locations.add(tensor.location);
      }
      return original(feeds);
    };
  }
  const result = await run(given, options);
  await run.dispose();
  return { result: result.tolist?.() ?? result, submits: submits - before, caches: [...locations] };
};
