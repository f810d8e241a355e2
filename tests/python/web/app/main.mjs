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
  const logits = [];
  for (const session of Object.values(run.model.sessions)) {
    const original = session.run.bind(session);
    session.run = async (feeds) => {
      for (const [name, tensor] of Object.entries(feeds)) {
        if (name.startsWith("past_key_values") && tensor.size > 0) locations.add(tensor.location);
      }
      const outputs = await original(feeds);
      if (task === "text-generation") {
        logits.push([...outputs.logits.data.slice(-outputs.logits.dims.at(-1))]);
      }
      return outputs;
    };
  }
  const result = await run(given, options);
  await run.dispose();
  // As text, since Playwright takes long over each number of an array.
  return JSON.stringify({
    result: result.tolist?.() ?? result,
    logits,
    submits: submits - before,
    caches: [...locations],
  });
};
