// From a model and the options of a session to what the engine has loaded.
import type { InferenceSession } from "onnxruntime-common";

import { hasSubgroupIds, sharedDevice } from "./adapter.js";
import { engine } from "./engine.js";
import { FileBytes } from "./file.js";
import type { Gpu } from "./gpu.js";
import { readFile } from "./platform.js";
import { bytesOf, type Declared } from "./tensors.js";

type Options = InferenceSession.SessionOptions;

export interface Loaded {
  gpu: Gpu;
  session: number;
  inputs: Declared[];
  outputs: Declared[];
}

async function open(path: string, source: unknown): Promise<FileBytes> {
  if (typeof source === "string" || source instanceof URL) return readFile(source);
  if (source instanceof Blob) return FileBytes.ofBlob(source);
  if (ArrayBuffer.isView(source)) return FileBytes.ofCallers(bytesOf(source));
  if (typeof source === "object" && source && "byteLength" in source) {
    return FileBytes.ofCallers(new Uint8Array(source as ArrayBuffer));
  }
  throw new TypeError(`the data of '${path}' in externalData is no URL, Blob or array of bytes`);
}

function sizesIn(options: Options): Record<string, number> {
  const sizes = options.freeDimensionOverrides ?? {};
  for (const [name, size] of Object.entries(sizes)) {
    if (!Number.isSafeInteger(size) || size < 0) {
      throw new RangeError(`'${name}' in freeDimensionOverrides is not a whole number from 0`);
    }
  }
  return sizes;
}

/** The options of docs/options.md. */
function ownOptions(options: Options): Record<string, string> {
  const given = Object.entries((options.extra?.reprise ?? {}) as Record<string, unknown>);
  return Object.fromEntries(given.map(([name, value]) => [name, String(value)]));
}

export async function load(
  model: string | Uint8Array,
  options: Options,
  callersDevice?: GPUDevice,
): Promise<Loaded> {
  const settings = { sizes: sizesIn(options), options: ownOptions(options) };
  const external = (options.externalData ?? []).map((each) =>
    typeof each === "string" ? { path: each, data: each } : each,
  );
  const sources = [{ path: "", data: model }, ...external];
  const [own, device, subgroupIds, ...files] = await Promise.all([
    engine(),
    callersDevice ?? sharedDevice(),
    hasSubgroupIds(),
    ...sources.map(async ({ path, data }) => ({ path, bytes: await open(path, data) })),
  ]);
  if (files[0]?.bytes.opening(8).endsWith("ORTM")) {
    throw new Error("it is in ONNX Runtime's own format. Load the .onnx file that it was made from");
  }
  const gpu = own.gpuFor(device, subgroupIds);
  let reply: Partial<Loaded> & { error?: string } = {};
  const create = (): void => {
    const [first, ...rest] = files.map(({ path, bytes }) => ({
      path,
      bytes: own.hold(bytes),
      size: bytes.size,
    }));
    const request = JSON.stringify({ model: first, external: rest, ...settings });
    const text = own.enter((e) => own.lend(request, (at) => e.create_session(gpu.pointer, at)));
    reply = JSON.parse(own.text(text)) as typeof reply;
    if (reply.error !== undefined) throw new Error(reply.error);
    for (const { bytes } of files) bytes.detach();
  };
  try {
    await gpu.checked({ checks: [] }, create);
  } catch (error) {
    own.tell((exports) => {
      exports.release_session(reply.session ?? 0);
    });
    throw error;
  }
  return { ...(reply as Loaded), gpu };
}
