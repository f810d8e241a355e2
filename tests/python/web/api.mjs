// What test_api.py does with the package. Each function returns what it saw.
import { bytesAt } from "./sessions.mjs";

const [MAP_READ, MAP_WRITE, COPY_SRC, COPY_DST, STORAGE] = [0x1, 0x2, 0x4, 0x8, 0x80];

const floats = (ort, rows) => new ort.Tensor("float32", rows.flat(), [rows.length, rows[0].length]);
const listed = async (tensor) => Array.from(await tensor.getData(), Number);

async function failure(work) {
  try {
    await work();
  } catch (error) {
    return error.message;
  }
  return "no failure";
}

async function using(ort, model, options, use) {
  const session = await ort.InferenceSession.create(model, options);
  try {
    return await use(session);
  } finally {
    await session.release();
  }
}

async function ownDevice(features = []) {
  globalThis.dawn ??= navigator.gpu ?? (await import("../../../web/node_modules/webgpu/index.js")).create([]);
  const adapter = await globalThis.dawn.requestAdapter();
  return adapter.requestDevice({ requiredFeatures: features });
}

function onDevice(ort, device, rows, usage = STORAGE | COPY_SRC | COPY_DST, size = undefined) {
  const { data, dims } = floats(ort, rows);
  const buffer = device.createBuffer({ size: size ?? Math.ceil(data.length / 4) * 16, usage });
  device.queue.writeBuffer(buffer, 0, data);
  return ort.Tensor.fromGpuBuffer(buffer, { dataType: "float32", dims });
}

async function readBack(device, { gpuBuffer, size }) {
  const staging = device.createBuffer({ size: 4 * size, usage: MAP_READ | COPY_DST });
  const encoder = device.createCommandEncoder();
  encoder.copyBufferToBuffer(gpuBuffer, 0, staging, 0, 4 * size);
  device.queue.submit([encoder.finish()]);
  await staging.mapAsync(MAP_READ);
  return Array.from(new Float32Array(staging.getMappedRange()));
}

export async function everySource(ort, url, x) {
  const bytes = await bytesAt(url);
  const padded = new Uint8Array([9, 9, 9, ...bytes, 9]);
  const sources = [
    [url],
    [new URL(url), undefined],
    [bytes, { executionProviders: ["wasm"], graphOptimizationLevel: "all", logSeverityLevel: 3 }],
    [bytes.buffer, { executionProviders: [{ name: "webgpu", preferredLayout: "NCHW" }, "cpu"] }],
    [padded.buffer, 3, bytes.length],
    [padded.subarray(3, -1), {}],
  ];
  const results = [];
  for (const words of sources) {
    const session = await ort.InferenceSession.create(...words);
    const { y } = await session.run({ x: floats(ort, x) });
    if (!(y instanceof ort.Tensor && session instanceof ort.InferenceSession)) throw new Error();
    results.push(await listed(y));
    await session.release();
  }
  return results;
}

export const metadata = (ort, url, options) =>
  using(ort, url, options, (session) => [
    session.inputNames,
    session.outputNames,
    session.inputMetadata,
    session.outputMetadata,
  ]);

export async function externalData(ort, url, weights, x) {
  const bytes = await bytesAt(weights);
  const results = [];
  for (const data of [weights, new Blob([bytes]), bytes.slice(), bytes.slice().buffer]) {
    const externalData = [{ path: "./weights.bin", data }];
    const use = async (session) => {
      // The caller's array is its own again.
      if (data.byteLength) new Uint8Array(data.buffer ?? data).fill(0);
      return listed((await session.run({ x: floats(ort, x) })).y);
    };
    results.push(await using(ort, url, { externalData }, use));
  }
  return results;
}

/** Each output is the next input, and never leaves the GPU. */
export const chained = (ort, url, x, steps) =>
  using(ort, url, { preferredOutputLocation: { y: "gpu-buffer" } }, async (session) => {
    let y = floats(ort, x);
    let before;
    for (let step = 0; step < steps; step++) {
      if (step === steps / 2) before = ort.reprise.stats();
      const last = y;
      ({ y } = await session.run({ x: last }));
      last.dispose();
    }
    const seen = { location: y.location, before, after: ort.reprise.stats() };
    const values = await listed(y);
    y.dispose();
    return { ...seen, values };
  });

export async function callersDevice(ort, url, x, throughEnv) {
  const [device, shared] = [await ownDevice(), ort.env.webgpu.device];
  if (throughEnv) ort.env.webgpu.device = device;
  const options = throughEnv ? {} : { executionProviders: [{ name: "webgpu", device }] };
  const results = await using(ort, url, options, async (session) => {
    const zeros = x.map((row) => row.map(() => 0));
    const input = onDevice(ort, device, x, STORAGE | COPY_DST);
    const [output, both] = [onDevice(ort, device, zeros), onDevice(ort, device, x)];
    const onHost = floats(ort, zeros);
    const given = await session.run({ x: input }, { y: output });
    await session.run({ x: both }, { y: both });
    await session.run({ x: input }, { y: onHost });
    if (given.y !== output) throw new Error("another tensor came back");
    return [await readBack(device, output), await readBack(device, both), await listed(onHost)];
  });
  ort.env.webgpu.device = shared;
  device.destroy();
  return results;
}

export const fetches = (ort, url, x) =>
  using(ort, url, {}, async (session) => {
    const results = await session.run({ x: floats(ort, x) }, ["hidden"]);
    return [Object.keys(results), await listed(results.hidden)];
  });

/** With one array, which changes as soon as each run has been asked for. */
export const atOnce = (ort, url, inputs) =>
  using(ort, url, {}, async (first) => {
    const second = await ort.InferenceSession.create(url);
    const x = floats(ort, inputs[0]);
    const runs = inputs.map((rows, i) => {
      x.data.set(rows.flat());
      return (i % 2 ? first : second).run({ x });
    });
    await second.release();
    return Promise.all(runs.map(async (run) => listed((await run).y)));
  });

/** Each input is disposed of while its run waits for its turn. */
export const disposedEarly = (ort, url, x) =>
  using(ort, url, { preferredOutputLocation: "gpu-buffer" }, async (session) => {
    const { y } = await session.run({ x: floats(ort, x) });
    const other = floats(ort, x.map((row) => row.map(() => 7)));
    const runs = [session.run({ x: other }), session.run({ x: other }), session.run({ x: y })];
    y.dispose();
    return listed((await Promise.all(runs))[2].y);
  });

/** Both runs wait for the same new pipelines. */
export const besideABadRun = (ort, url, x) =>
  using(ort, url, {}, (good) =>
    using(ort, url, {}, async (bad) => {
      const destroyed = onDevice(ort, ort.env.webgpu.device, x);
      destroyed.gpuBuffer.destroy();
      const refused = failure(() => bad.run({ x: destroyed }));
      const { y } = await good.run({ x: floats(ort, x) });
      return [await refused, await listed(y)];
    }),
  );

export const badRuns = (ort, url, x) =>
  using(ort, url, {}, async (session) => {
    const { device } = ort.env.webgpu;
    const good = () => floats(ort, x);
    const [disposed, detached, destroyed] = [good(), good(), onDevice(ort, device, x)];
    disposed.dispose();
    structuredClone(detached.data.buffer, { transfer: [detached.data.buffer] });
    destroyed.gpuBuffer.destroy();
    const runs = {
      missing: [{}],
      unknown: [{ x: good(), z: good() }],
      notATensor: [{ x: [1, 2] }],
      type: [{ x: new ort.Tensor("int32", x.flat(), good().dims) }],
      shape: [{ x: floats(ort, [[1, 2]]) }],
      disposed: [{ x: disposed }],
      detached: [{ x: detached }],
      destroyed: [{ x: destroyed }],
      small: [{ x: onDevice(ort, device, x, STORAGE | COPY_DST, 4 * x.flat().length) }],
      usage: [{ x: onDevice(ort, device, x, COPY_DST) }],
      outputShape: [{ x: good() }, { y: floats(ort, [[1]]) }],
      bufferShape: [{ x: good() }, { y: onDevice(ort, device, [[1]]) }],
    };
    const messages = {};
    for (const [name, words] of Object.entries(runs)) {
      messages[name] = await failure(() => session.run(...words));
    }
    const afterwards = await listed((await session.run({ x: good() })).y);
    await session.release();
    messages.released = await failure(() => session.run({ x: good() }));
    return { messages, afterwards };
  });

export const failedLoad = (ort, url, options) =>
  failure(() => ort.InferenceSession.create(url, options));

export async function lostDevice(ort, url, x) {
  const session = await ort.InferenceSession.create(url);
  const run = (which) => which.run({ x: floats(ort, x) });
  await run(session);
  const interrupted = failure(() => run(session));
  ort.env.webgpu.device.destroy();
  const values = await using(ort, url, {}, async (next) => listed((await run(next)).y));
  const messages = [await interrupted, await failure(() => run(session))];
  await session.release();
  return { messages, values };
}

export async function profiled(ort, url, x) {
  const [kernels, lines, log] = [[], [], console.log];
  ort.env.webgpu.profiling = { mode: "default", ondata: (data) => kernels.push(data) };
  console.log = (line) => lines.push(line);
  try {
    await using(ort, url, { enableProfiling: true }, async (session) => {
      for (let i = 0; i < 3; i++) await session.run({ x: floats(ort, x) });
      ort.env.webgpu.profiling = { mode: "off" };
      session.endProfiling();
      await session.run({ x: floats(ort, x) });
    });
  } finally {
    console.log = log;
  }
  return { kernels, trace: JSON.parse(lines) };
}

/** Tells `seen` the argument and the result of each call of a method. */
function watch(object, method, seen) {
  const original = object[method];
  object[method] = (argument) => {
    const result = original.call(object, argument);
    seen(argument, result);
    return result;
  };
}

async function onOwnDevice(use) {
  const device = await ownDevice();
  try {
    return await use(device, { executionProviders: [{ name: "webgpu", device }] });
  } finally {
    device.destroy();
  }
}

/** Each run's bytes are all its number. Also returns how many buffers staged them. */
export const sumsOfBytes = (ort, url, counts) =>
  onOwnDevice((device, options) =>
    using(ort, url, options, async (session) => {
      let staged = 0;
      watch(device, "createBuffer", ({ usage }) => (staged += Boolean(usage & MAP_WRITE)));
      const sums = [];
      for (const count of counts) {
        const x = new ort.Tensor(new Uint8Array(count).fill(sums.length + 1), [count]);
        sums.push(...(await listed((await session.run({ x })).y)));
      }
      return [sums, staged];
    }),
  );

/** The shaders of a static model, on a device that says `info` of itself. */
export const shadersOn = (ort, url, info, reprise) =>
  onOwnDevice((device, options) => {
    const shaders = [];
    Object.defineProperty(device, "adapterInfo", { value: info });
    watch(device, "createShaderModule", ({ code }) => shaders.push(code));
    return using(ort, url, { ...options, extra: { reprise } }, () => shaders);
  });

/** The counts after the first tenth of the work, and after all. */
export const growth = (ort, url, width, sessions, runs, preferredOutputLocation) =>
  onOwnDevice(async (device, options) => {
    const [counts, buffers] = [[], new Set()];
    watch(device, "createBuffer", (_, buffer) => {
      buffers.add(buffer);
      watch(buffer, "destroy", () => buffers.delete(buffer));
    });
    const count = () => counts.push({ ...ort.reprise.stats(), buffers: buffers.size });
    for (let number = 1; number <= sessions; number++) {
      await using(ort, url, { ...options, preferredOutputLocation }, async (session) => {
        for (let run = 1; run <= runs; run++) {
          const rows = 1 + (run % 5);
          const x = new ort.Tensor(new Float32Array(rows * width), [rows, width]);
          (await session.run({ x })).y.dispose();
          if (sessions === 1 && [runs / 10, runs].includes(run)) count();
        }
      });
      if (sessions > 1 && [sessions / 10, sessions].includes(number)) count();
    }
    return counts;
  });

export async function withoutWebGpu(ort, url) {
  delete Navigator.prototype.gpu;
  return failedLoad(ort, url);
}

export function inWorker(ort, url, x) {
  const worker = new Worker("/scripts/worker.mjs", { type: "module" });
  worker.postMessage([url, x]);
  return new Promise((resolve) => (worker.onmessage = (event) => resolve(event.data)));
}
