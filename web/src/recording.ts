// Commands that are submitted many times. WebGPU takes a command buffer only once, so the next is
// encoded while the GPU runs the last.
import { type Gpu, MAP_READ, Usage } from "./gpu.js";
import type { Heap } from "./heap.js";
import { Bindings, DeviceBuffer } from "./resources.js";

/** The most that a query set holds. */
const MOST_STAMPS = 4096;

interface Dispatch {
  bindings: Bindings;
  columns: number;
  rows: number;
}
type Transfer = (encoder: GPUCommandEncoder) => void;

/** When each dispatch of one submit began and ended, in nanoseconds. */
export class Times {
  ticks: BigUint64Array | Error = new Error("the times have not come");
}

/** Reads what `words_of` in src/device/browser/recording.cpp writes. */
function parse(heap: Heap, words: Float64Array): (Dispatch | Transfer)[] {
  const commands: (Dispatch | Transfer)[] = [];
  let position = 0;
  const next = (): number => words[position++] ?? NaN;
  const buffer = (): GPUBuffer => heap.get(next(), DeviceBuffer).buffer;
  while (position < words.length) {
    const kind = next();
    if (kind === 0) {
      commands.push({ bindings: heap.get(next(), Bindings), columns: next(), rows: next() });
    } else if (kind === 1) {
      const copy = [buffer(), next(), buffer(), next(), next()] as const;
      commands.push((encoder) => {
        encoder.copyBufferToBuffer(...copy);
      });
    } else {
      const range = [buffer(), next(), next()] as const;
      commands.push((encoder) => {
        encoder.clearBuffer(...range);
      });
    }
  }
  return commands;
}

export class Recording {
  private readonly commands: (Dispatch | Transfer)[];
  private ahead: GPUCommandBuffer | undefined;
  private isReleased = false;

  constructor(
    private readonly gpu: Gpu,
    words: Float64Array,
  ) {
    this.commands = parse(gpu.engine, words);
  }

  release(): void {
    this.isReleased = true;
  }

  submit(): void {
    this.gpu.watched().queue.submit([this.ahead ?? this.encode().finish()]);
    this.ahead = undefined;
  }

  /** It waits for the browser to send what has been submitted, and asked for, in this turn. */
  encodeAhead(): void {
    queueMicrotask(() => {
      if (!this.isReleased) this.ahead ??= this.encode().finish();
    });
  }

  submitTimed(signal: number): Times {
    const device = this.gpu.watched();
    const count = 2 * this.commands.filter((command) => "bindings" in command).length;
    const sets: GPUQuerySet[] = [];
    let stamp = 0;
    const encoder = this.encode(() => {
      const index = stamp % MOST_STAMPS;
      const querySet = (sets[Math.floor(stamp / MOST_STAMPS)] ??= device.createQuerySet({
        type: "timestamp",
        count: Math.min(count - stamp, MOST_STAMPS),
      }));
      stamp += 2;
      return { querySet, beginningOfPassWriteIndex: index, endOfPassWriteIndex: index + 1 };
    });
    const size = 8 * count;
    const resolved = device.createBuffer({ size, usage: Usage.queryResolve | Usage.copySource });
    const readback = device.createBuffer({ size, usage: Usage.mapRead | Usage.copyTarget });
    sets.forEach((set, i) => {
      encoder.resolveQuerySet(set, 0, set.count, resolved, 8 * MOST_STAMPS * i);
    });
    encoder.copyBufferToBuffer(resolved, 0, readback, 0, size);
    device.queue.submit([encoder.finish()]);
    const times = new Times();
    const reading = readback
      .mapAsync(MAP_READ)
      .then(() => (times.ticks = new BigUint64Array(readback.getMappedRange().slice(0))))
      .finally(() => {
        for (const each of [resolved, readback, ...sets]) each.destroy();
      });
    this.gpu.signal(signal, reading, (error) => (times.ticks = error));
    return times;
  }

  /** With `stamps`, each dispatch has a pass of its own. */
  private encode(stamps?: () => GPUComputePassTimestampWrites): GPUCommandEncoder {
    const encoder = this.gpu.device.createCommandEncoder();
    let pass: GPUComputePassEncoder | undefined;
    let pipeline: GPUComputePipeline | undefined;
    for (const command of this.commands) {
      const isTransfer = typeof command === "function";
      if (isTransfer || stamps) {
        pass?.end();
        pass = pipeline = undefined;
      }
      if (isTransfer) {
        command(encoder);
        continue;
      }
      pass ??= encoder.beginComputePass(stamps ? { timestampWrites: stamps() } : {});
      if (pipeline !== command.bindings.pipeline) {
        pass.setPipeline((pipeline = command.bindings.pipeline));
      }
      pass.setBindGroup(0, command.bindings.group);
      pass.dispatchWorkgroups(command.columns, command.rows);
    }
    pass?.end();
    return encoder;
  }
}
