// The inputs and outputs of a model, and the tensors that callers give for them.
import { type InferenceSession, Tensor } from "onnxruntime-common";

import { type Gpu, MAP_READ, Usage } from "./gpu.js";

/** As `Place` in src/web/session.h. */
export const Place = { nowhere: 0, host: 1, device: 2, callersBuffer: 3 };
/** Kernels read and write whole vectors of this many bytes. */
export const GRANULE = 16;

const TYPES: Record<string, [Tensor.Type, bits: number]> = {
  f32: ["float32", 32],
  f16: ["float16", 16],
  i64: ["int64", 64],
  u64: ["uint64", 64],
  i32: ["int32", 32],
  u32: ["uint32", 32],
  i16: ["int16", 16],
  u16: ["uint16", 16],
  i8: ["int8", 8],
  u8: ["uint8", 8],
  i4: ["int4", 4],
  u4: ["uint4", 4],
  bool: ["bool", 8],
};

type Numbers = Exclude<Tensor.DataType, string[]>;

/** What `describe` in src/web/session.cpp writes. */
export interface Declared {
  name: string;
  type: string;
  shape: number[] | null;
  axes: string[];
  optional: boolean;
}

export function bytesOf(data: ArrayBufferView): Uint8Array {
  return new Uint8Array(data.buffer, data.byteOffset, data.byteLength);
}

export class Port {
  readonly name: string;
  readonly type: Tensor.Type;
  private readonly bits: number;
  private readonly array: new (buffer: ArrayBuffer) => Numbers;

  constructor(
    readonly role: "input" | "output",
    readonly declared: Declared,
  ) {
    const known = TYPES[declared.type];
    this.name = declared.name;
    if (!known) throw this.error(`is ${declared.type}, which a Tensor cannot hold`);
    [this.type, this.bits] = known;
    // Which array holds float16 depends on the browser, and on the version of Tensor.
    const sample = new Tensor(this.type as "uint8", [], [0]).data;
    this.array = sample.constructor as typeof this.array;
  }

  get metadata(): InferenceSession.TensorValueMetadata {
    const { shape, axes } = this.declared;
    const sizes = shape?.map((size, axis) => (size < 0 ? (axes[axis] ?? "") : size));
    return { name: this.name, isTensor: true, type: this.type, shape: sizes ?? [] };
  }

  error(text: string): Error {
    return new Error(`the ${this.role} '${this.name}' ${text}`);
  }

  byteLength(dims: readonly number[]): number {
    return Math.ceil((dims.reduce((count, size) => count * size, 1) * this.bits) / 8);
  }

  arrayOf(buffer: ArrayBuffer): Numbers {
    return new this.array(buffer);
  }

  /** Returns the tensor's bytes, or its buffer. A tensor of another library's class will do. */
  check(tensor: Tensor): Uint8Array | GPUBuffer {
    if (!Array.isArray((tensor as Partial<Tensor> | null)?.dims)) throw this.error("is no Tensor");
    const { type, dims, location } = tensor;
    if (location === "none") throw this.error("has been disposed");
    if (type !== this.type) throw this.error(`is ${type}, and the model needs ${this.type}`);
    // As in ONNX Runtime, a list of one number will do for a scalar.
    const isScalar = this.declared.shape?.length === 0 && dims.every((size) => size === 1);
    const shape = this.role === "input" && !isScalar ? this.declared.shape : null;
    const fits = (size: number, axis: number): boolean =>
      Number.isSafeInteger(size) && size >= 0 && [-1, size].includes(shape?.[axis] ?? -1);
    if ((shape && shape.length !== dims.length) || !dims.every(fits)) {
      const needed = this.metadata.shape.map((size) => (size === "" ? "?" : size));
      throw this.error(`has the shape [${dims.join()}], and the model needs [${needed.join()}]`);
    }
    const needed = this.byteLength(dims);
    if (location === "gpu-buffer") return this.checkBuffer(tensor.gpuBuffer, needed);
    if (location === "texture" || location === "ml-tensor") {
      throw this.error(`is in a ${location}, which WebGPU cannot read`);
    }
    const data = tensor.data as Numbers;
    if (data.byteLength === needed) return bytesOf(data);
    throw this.error(`has ${data.byteLength} bytes, and its shape needs ${needed}`);
  }

  private checkBuffer(buffer: GPUBuffer, bytes: number): GPUBuffer {
    const needed = Math.ceil(bytes / GRANULE) * GRANULE;
    if (buffer.size < needed) {
      throw this.error(
        `is in a GPUBuffer of ${buffer.size} bytes, and needs ${needed}: a multiple of ${GRANULE}`,
      );
    }
    const isOutput = this.role === "output";
    const usage = Usage.storage | (isOutput ? Usage.copySource | Usage.copyTarget : 0);
    if ((buffer.usage & usage) === usage) return buffer;
    throw this.error(`needs the usage STORAGE${isOutput ? " | COPY_SRC | COPY_DST" : ""}`);
  }
}

/** The first `size` bytes of a buffer. */
export async function downloaded(gpu: Gpu, buffer: GPUBuffer, size: number): Promise<ArrayBuffer> {
  const words = Math.ceil(size / 4) * 4;
  return gpu.checked({ checks: [] }, async () => {
    const device = gpu.watched();
    const staging = device.createBuffer({ size: words, usage: Usage.mapRead | Usage.copyTarget });
    const encoder = device.createCommandEncoder();
    encoder.copyBufferToBuffer(buffer, 0, staging, 0, words);
    device.queue.submit([encoder.finish()]);
    gpu.closeScopes();
    try {
      await staging.mapAsync(MAP_READ);
      return staging.getMappedRange().slice(0, size);
    } finally {
      staging.destroy();
    }
  });
}
