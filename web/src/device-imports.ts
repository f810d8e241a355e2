// The functions of src/device/browser/imports.h.
import type { Imports } from "./engine.js";
import { Gpu, Usage } from "./gpu.js";
import type { Heap } from "./heap.js";
import { Recording, Times } from "./recording.js";
import { Bindings, DeviceBuffer, Pipeline } from "./resources.js";

const STORAGE = Usage.storage | Usage.copySource | Usage.copyTarget;
/** In the order of `Buffer::Usage`. */
const USAGES = [
  STORAGE,
  STORAGE,
  Usage.uniform | Usage.copyTarget,
  Usage.mapRead | Usage.copyTarget,
];

export function deviceImports(heap: Heap): Imports {
  return {
    create_buffer(device, size, usage) {
      const gpu = heap.get(device, Gpu);
      const buffer = gpu.watched().createBuffer({ size, usage: USAGES[usage] ?? 0 });
      return heap.hold(new DeviceBuffer(gpu, buffer));
    },
    create_pipeline: (device, code, bindings) =>
      heap.hold(new Pipeline(heap.get(device, Gpu), heap.text(code), heap.text(bindings))),
    is_compiled: (pipeline) => Number(heap.get(pipeline, Pipeline).isCompiled),
    request_pipeline(handle, signal) {
      const { gpu, compiling } = heap.get(handle, Pipeline);
      gpu.signal(signal, compiling);
    },
    create_bindings(handle, pointer, count) {
      const pipeline = heap.get(handle, Pipeline);
      const words = heap.numbers(pointer, count);
      const entries = Array.from({ length: count / 3 }, (_, binding) => {
        const [buffer = 0, offset, size] = words.subarray(3 * binding);
        const resource = { buffer: heap.get(buffer, DeviceBuffer).buffer, offset, size };
        return { binding, resource };
      });
      const layout = pipeline.layout.group;
      const made = pipeline.get();
      return heap.hold(
        new Bindings(made, pipeline.gpu.watched().createBindGroup({ layout, entries })),
      );
    },
    create_recording: (device, words, count) =>
      heap.hold(new Recording(heap.get(device, Gpu), heap.numbers(words, count))),
    submit(recording) {
      heap.get(recording, Recording).submit();
    },
    submit_timed: (recording, signal) =>
      heap.hold(heap.get(recording, Recording).submitTimed(signal)),
    read_times(times, pointer) {
      const { ticks } = heap.get(times, Times);
      if (ticks instanceof Error) throw ticks;
      heap.bytes(pointer, ticks.byteLength).set(new Uint8Array(ticks.buffer));
    },
    encode_ahead(recording) {
      heap.get(recording, Recording).encodeAhead();
    },
    request_finish(device, signal) {
      const gpu = heap.get(device, Gpu);
      // It fails only with the device, of which the engine hears anyway.
      gpu.signal(signal, gpu.device.queue.onSubmittedWorkDone());
    },
    write_buffer(buffer, offset, data, size) {
      heap.get(buffer, DeviceBuffer).write(offset, heap.bytes(data, size));
    },
    request_map(buffer, signal) {
      heap.get(buffer, DeviceBuffer).requestMap(signal);
    },
    read_buffer(buffer, offset, data, size) {
      heap.bytes(data, size).set(heap.get(buffer, DeviceBuffer).read(offset, size >>> 0));
    },
    unmap(buffer) {
      heap.get(buffer, DeviceBuffer).unmap();
    },
  };
}
