// The times of kernels, in the two ways that onnxruntime-web gives them.
import { env } from "onnxruntime-common";

/** What `events_of` in src/web/session.cpp writes. Times are in microseconds. */
export interface TraceEvent {
  /** The node, its operator and the kernel, with ampersands between them. */
  name: string;
  ts: number;
  dur: number;
  args: Record<string, string>;
}

const flags = env.webgpu as Partial<typeof env.webgpu>;

export class Profiler {
  private hasWarned = false;
  private trace: TraceEvent[] | undefined;

  constructor(private readonly device: GPUDevice) {}

  /** Whether the next run is to be timed. */
  isOn(): boolean {
    if (!this.trace && flags.profiling?.mode !== "default") return false;
    if (this.device.features.has("timestamp-query")) return true;
    if (!this.hasWarned) console.warn("Reprise cannot profile: the device lacks timestamp-query.");
    this.hasWarned = true;
    return false;
  }

  start(): void {
    this.trace ??= [];
  }

  end(): void {
    const events = this.trace?.map((event) => ({ cat: "Api", ph: "X", pid: 0, tid: 0, ...event }));
    if (events) console.log(JSON.stringify(events));
    this.trace = undefined;
  }

  add(events: TraceEvent[]): void {
    for (const [kernelId, event] of events.entries()) {
      this.trace?.push(event);
      if (flags.profiling?.mode !== "default") continue;
      const parts = event.name.split("&");
      const [kernelType = "", programName = ""] = parts.splice(-2);
      const kernelName = parts.join("&");
      const startTime = event.ts * 1000;
      const endTime = startTime + Number(event.args.duration_ns);
      const names = { kernelId, kernelName, kernelType, programName };
      if (flags.profiling.ondata) {
        const tensors = { inputsMetadata: [], outputsMetadata: [] };
        flags.profiling.ondata({ version: 1, ...names, ...tensors, startTime, endTime });
      } else {
        console.log(`[profiling] ${event.name} ${event.args.shapes ?? ""} ${endTime - startTime} ns`);
      }
    }
  }
}
