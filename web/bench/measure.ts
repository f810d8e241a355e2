// Times one library on one model, in a process of its own. bench/web.py writes the job.
import { readFileSync, writeFileSync } from "node:fs";

import type * as Common from "onnxruntime-common";
import { create, globals } from "webgpu";

interface Input {
  name: string;
  type: "float32";
  dims: number[];
  file: string;
  /** The output that shares this input's buffer, if it is a cache. */
  present?: string;
}

interface Job {
  library: string;
  model: string;
  externalData: { path: string; data: string }[];
  inputs: Input[];
  output: { name: string; type: "float32"; dims: number[]; bytes: number };
  resultFile: string;
  /** onnxruntime-web's graph capture, which needs every tensor in a GPUBuffer. */
  capture: boolean;
  seconds: number;
}

const job = JSON.parse(readFileSync(process.argv[2] ?? "", "utf8")) as Job;
const STORAGE_AND_COPIES = 0x80 | 0x4 | 0x8;
const [MAP_READ, COPY_TARGET] = [0x1, 0x8];
Object.assign(globalThis, globals);
// Dawn hides f16 on NVIDIA's Vulkan driver, and onnxruntime-web runs no f16 model without it.
Object.assign(navigator, { gpu: create(["enable-dawn-features=vulkan_enable_f16_on_nvidia"]) });

/** Counts every call of WebGPU while `work` runs. Wrapping them would slow a timed run. */
async function countCalls(work: () => Promise<unknown>): Promise<Record<string, number>> {
  const counts: Record<string, number> = {};
  const undo: (() => void)[] = [];
  for (const kind of Object.values(globals) as { prototype?: object }[]) {
    const { prototype = {} } = kind;
    for (const [name, field] of Object.entries(Object.getOwnPropertyDescriptors(prototype))) {
      const original: unknown = field.value;
      if (typeof original !== "function" || name === "constructor" || !field.writable) continue;
      const value = function (this: unknown, ...words: unknown[]): unknown {
        counts[name] = (counts[name] ?? 0) + 1;
        return original.apply(this, words);
      };
      Object.defineProperty(prototype, name, { ...field, value });
      undo.push(() => Object.defineProperty(prototype, name, field));
    }
  }
  await work();
  for (const each of undo) each();
  return counts;
}

const median = (all: number[]): number => all.sort((a, b) => a - b)[all.length >> 1] ?? NaN;
const bytesIn = (file: string): Uint8Array<ArrayBuffer> => new Uint8Array(readFileSync(file));
const model = bytesIn(job.model);
const externalData = job.externalData.map(({ path, data }) => ({ path, data: bytesIn(data) }));

const start = performance.now();
const ort = (await import(job.library)) as typeof Common;
ort.env.wasm.numThreads = 1;
const session = await ort.InferenceSession.create(model, {
  executionProviders: [{ name: "webgpu", validationMode: "disabled" }],
  externalData,
  logSeverityLevel: 3,
  enableGraphCapture: job.capture,
  preferredOutputLocation: job.capture ? "gpu-buffer" : "cpu",
});
const device = await ort.env.webgpu.device;
const feeds: Record<string, Common.Tensor> = {};
const fetches: Record<string, Common.Tensor | null> = { [job.output.name]: null };
const padded = (bytes: number): number => Math.ceil(bytes / 16) * 16;
const uploads: (() => void)[] = [];
for (const { name, type, dims, file, present } of job.inputs) {
  const Numbers = new ort.Tensor(type, [], [0]).data.constructor as Float32ArrayConstructor;
  const data = new Numbers(bytesIn(file).buffer);
  feeds[name] = new ort.Tensor(type, data, dims);
  if (!job.capture && present === undefined) continue;
  const buffer = device.createBuffer({ size: padded(data.byteLength), usage: STORAGE_AND_COPIES });
  const upload = (): void => {
    device.queue.writeBuffer(buffer, 0, data.buffer);
  };
  feeds[name] = ort.Tensor.fromGpuBuffer(buffer, { dataType: type, dims });
  if (present === undefined) {
    uploads.push(upload);
  } else {
    upload();
    fetches[present] = feeds[name];
  }
}

/** Gives the output a GPUBuffer, and returns what reads it. */
function bindOutput(): () => Promise<Uint8Array> {
  const { name, type, dims, bytes } = job.output;
  const size = padded(bytes);
  const buffer = device.createBuffer({ size, usage: STORAGE_AND_COPIES });
  const readback = device.createBuffer({ size, usage: MAP_READ | COPY_TARGET });
  fetches[name] = ort.Tensor.fromGpuBuffer(buffer, { dataType: type, dims });
  return async () => {
    const encoder = device.createCommandEncoder();
    encoder.copyBufferToBuffer(buffer, 0, readback, 0, size);
    device.queue.submit([encoder.finish()]);
    await readback.mapAsync(MAP_READ);
    const data = new Uint8Array(readback.getMappedRange().slice(0, bytes));
    readback.unmap();
    return data;
  };
}

const read = job.capture ? bindOutput() : undefined;
/** From the host to the host. */
async function run(): Promise<Common.Tensor.DataType> {
  for (const upload of uploads) upload();
  const output = (await session.run(feeds, fetches))[job.output.name];
  if (!output) throw new Error(`there is no output ${job.output.name}`);
  return read ? read() : output.getData();
}

await run();
const firstResultMs = performance.now() - start;
const times: number[] = [];
const busy: number[] = [];
for (const end = performance.now() + 2000 * job.seconds; performance.now() < end || times.length < 6; ) {
  const before = performance.now();
  const running = run();
  // A library may go on in the promises that are already settled.
  await new Promise((resolve) => setImmediate(resolve));
  busy.push(performance.now() - before);
  await running;
  times.push(performance.now() - before);
}
const calls = await countCalls(run);
writeFileSync(job.resultFile, (await run()) as Float32Array);
const [medianMs, mainThreadMs] = [times, busy].map((all) => median(all.slice(all.length >> 1)));
const adapter = device.adapterInfo.device;
console.log(JSON.stringify({ adapter, firstResultMs, medianMs, mainThreadMs, calls }));
process.exit(0);
