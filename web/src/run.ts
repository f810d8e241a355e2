// One run of a session, and the functions of src/web/imports.h.
import { Tensor } from "onnxruntime-common";

import { Bytes, Source } from "./bytes.js";
import type { Imports } from "./engine.js";
import type { Gpu, Job } from "./gpu.js";
import type { Heap } from "./heap.js";
import { whenReturned } from "./loans.js";
import type { Profiler, TraceEvent } from "./profile.js";
import { DeviceBuffer } from "./resources.js";
import { bytesOf, downloaded, GRANULE, Place, type Port } from "./tensors.js";

/** An input or an output of one run. */
export interface Argument {
  port: Port;
  place: number;
  dims: readonly number[];
  /** Of an input, or of the tensor that the caller has made for an output. */
  data?: Uint8Array | GPUBuffer;
  tensor?: Tensor;
}

interface Report {
  error?: string;
  events?: TraceEvent[];
}

/** The handles of callers' buffers, so that a recording that is bound to one can be replayed. */
const adopted = new WeakMap<Gpu, WeakMap<GPUBuffer, number>>();

function adopt(gpu: Gpu, buffer: GPUBuffer): number {
  const handles = adopted.get(gpu) ?? new WeakMap<GPUBuffer, number>();
  adopted.set(gpu, handles);
  const forget = (): void => void handles.delete(buffer);
  const handle = handles.get(buffer) ?? gpu.engine.hold(new DeviceBuffer(gpu, buffer, forget));
  handles.set(buffer, handle);
  return handle;
}

export class Run implements Job {
  checks = [];
  abandon: (error: Error) => void = () => undefined;
  private events: TraceEvent[] = [];
  private finish: () => void = () => undefined;
  private readonly made: Tensor[] = [];
  /** The caller's own arrays are written only once all has gone well. */
  private readonly copies: [from: Uint8Array, to: Uint8Array][] = [];

  constructor(
    private readonly gpu: Gpu,
    readonly inputs: Argument[],
    readonly outputs: Argument[],
  ) {}

  async perform(session: number, profiler: Profiler): Promise<void> {
    const { engine } = this.gpu;
    const profiled = profiler.isOn();
    const handle = engine.hold(this);
    const start = (): Promise<void> =>
      new Promise((resolve, reject) => {
        [this.finish, this.abandon] = [resolve, reject];
        const words = Float64Array.from(
          [...this.inputs, ...this.outputs].flatMap((each) => this.wordsOf(each)),
        );
        engine.enter((exports) => {
          engine.lend(words, (pointer) => {
            exports.start_run(session, handle, pointer, words.length, Number(profiled));
          });
        });
      });
    try {
      await this.gpu.checked(this, start);
      profiler.add(this.events);
    } catch (error) {
      for (const tensor of this.made) tensor.dispose();
      throw error;
    } finally {
      engine.release(handle);
    }
    for (const [from, to] of this.copies) to.set(from);
  }

  private wordsOf({ port, place, dims, data }: Argument): number[] {
    let handle = 0;
    let size = 0;
    if (place === Place.callersBuffer) {
      handle = adopt(this.gpu, data as GPUBuffer);
      size = Math.floor((data as GPUBuffer).size / GRANULE) * GRANULE;
    } else if (port.role === "input" && place === Place.host) {
      handle = this.gpu.engine.hold(new Bytes(data as Uint8Array));
    }
    return [place, handle, size, dims.length, ...dims];
  }

  private output(number: number): Argument {
    const output = this.outputs[number];
    if (!output) throw new Error("internal error in Reprise: there is no such output");
    return output;
  }

  onHost(number: number, dims: number[]): Bytes {
    const output = this.output(number);
    const { port } = output;
    const array = port.arrayOf(new ArrayBuffer(port.byteLength(dims)));
    if (!output.tensor) {
      output.tensor = new Tensor(port.type, array, dims);
    } else if (output.dims.join() === dims.join()) {
      this.copies.push([bytesOf(array), output.data as Uint8Array]);
    } else {
      throw port.error(`has the shape [${dims.join()}], and its tensor [${output.dims.join()}]`);
    }
    return new Bytes(bytesOf(array));
  }

  onDevice(number: number, dims: number[], buffer: GPUBuffer, pointer: number): void {
    const output = this.output(number);
    output.tensor = deviceTensor(this.gpu, output.port, dims, buffer, pointer);
    this.made.push(output.tensor);
  }

  end({ error, events = [] }: Report): void {
    this.events = events;
    if (error === undefined) this.finish();
    else this.abandon(new Error(error));
  }
}

/** Apart from Run, so that a tensor does not keep its run's other tensors alive. */
function deviceTensor(
  gpu: Gpu,
  port: Port,
  dims: number[],
  buffer: GPUBuffer,
  pointer: number,
): Tensor {
  const size = port.byteLength(dims);
  return Tensor.fromGpuBuffer(buffer, {
    dataType: port.type as Tensor.GpuBufferDataTypes,
    dims,
    download: async () => port.arrayOf(await downloaded(gpu, buffer, size)) as Float32Array,
    dispose() {
      whenReturned(buffer, () => {
        gpu.engine.tell((exports) => {
          exports.release_tensor(pointer);
        });
      });
    },
  });
}

export function runImports(heap: Heap): Imports {
  return {
    read_bytes(bytes, offset, pointer, size) {
      heap.get(bytes, Source).read(offset, heap.bytes(pointer, size));
    },
    write_bytes(bytes, pointer, size) {
      heap.get(bytes, Bytes).data.set(heap.bytes(pointer, size));
    },
    upload(bytes, buffer) {
      heap.get(buffer, DeviceBuffer).upload(heap.get(bytes, Bytes).data);
    },
    download(mapped, from, bytes, to, size) {
      heap.get(bytes, Bytes).data.set(heap.get(mapped, DeviceBuffer).read(from, size), to);
    },
    host_output: (run, output, shape, rank) =>
      heap.hold(heap.get(run, Run).onHost(output, [...heap.numbers(shape, rank)])),
    device_output(run, output, shape, rank, handle, tensor) {
      const { buffer } = heap.get(handle, DeviceBuffer);
      heap.get(run, Run).onDevice(output, [...heap.numbers(shape, rank)], buffer, tensor);
    },
    end_run(run, report) {
      heap.get(run, Run).end(report === 0 ? {} : (JSON.parse(heap.text(report)) as Report));
    },
    warn(text) {
      console.warn(heap.text(text));
    },
  };
}
