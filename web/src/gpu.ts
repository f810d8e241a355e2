// A GPUDevice as the engine uses it. WebGPU reports its errors late, so the work that may cause one
// is done within error scopes, and no result is given out until they have answered.
import { describe } from "./adapter.js";
import type { Engine } from "./engine.js";
import { messageOf } from "./platform.js";

const SCOPES: GPUErrorFilter[] = ["validation", "out-of-memory", "internal"];

// Node.js has no globals for these.
export const Usage = {
  mapRead: 0x1,
  mapWrite: 0x2,
  copySource: 0x4,
  copyTarget: 0x8,
  uniform: 0x40,
  storage: 0x80,
  queryResolve: 0x200,
};
export const MAP_READ = 0x1;
export const MAP_WRITE = 0x2;
const COMPUTE_STAGE = 0x4;

const BINDING_TYPES: Record<string, GPUBufferBindingType> = {
  u: "uniform",
  r: "read-only-storage",
  w: "storage",
};

export interface Layout {
  group: GPUBindGroupLayout;
  pipeline: GPUPipelineLayout;
}

/** The loading of a session, or a run. */
export interface Job {
  checks: Promise<GPUError | null>[];
  abandon?(error: Error): void;
}

export class Gpu {
  readonly pointer: number;
  private lost: string | undefined;
  private readonly jobs = new Set<Job>();
  /** The job that C++ is working on. */
  private current: Job | undefined;
  private isWatched = false;
  private readonly layouts = new Map<string, Layout>();

  constructor(
    readonly engine: Engine,
    readonly device: GPUDevice,
    subgroupIds: boolean,
  ) {
    const description = describe(device, subgroupIds);
    this.pointer = engine.enter((exports) =>
      engine.lend(description, (text) => exports.open_gpu(engine.hold(this), text)),
    );
  }

  /** The device, with scopes that stay open until C++ returns. */
  watched(): GPUDevice {
    if (!this.isWatched) for (const filter of SCOPES) this.device.pushErrorScope(filter);
    this.isWatched = true;
    return this.device;
  }

  closeScopes(): void {
    if (!this.isWatched) return;
    this.isWatched = false;
    const checks = SCOPES.map(() => this.device.popErrorScope().catch(() => null));
    for (const job of this.current ? [this.current] : this.jobs) job.checks.push(...checks);
  }

  private within<T>(job: Job | undefined, work: () => T): T {
    this.current = job;
    try {
      return work();
    } finally {
      this.current = undefined;
    }
  }

  /** Does `work`, and then fails if WebGPU has objected to any of it. */
  async checked<T>(job: Job, work: () => T | Promise<T>): Promise<T> {
    this.requireAlive();
    this.jobs.add(job);
    try {
      return await this.within(job, work);
    } finally {
      // What WebGPU says is the cause of any other failure.
      const errors = (await Promise.all(job.checks)).filter((error) => error !== null);
      this.jobs.delete(job);
      this.requireAlive();
      refuse(errors[0]);
    }
  }

  /** Tells C++ when `work` has ended, and `failed` first if it has failed. */
  signal(number: number, work: Promise<unknown>, failed?: (error: Error) => void): void {
    const job = this.current;
    const settle = (): void => {
      this.engine.tell((exports) => {
        exports.settle_signal(number);
      });
    };
    void work
      .catch((error: unknown) => failed?.(new Error(messageOf(error))))
      .then(() => {
        this.within(job && this.jobs.has(job) ? job : undefined, settle);
      });
  }

  /** `bindings` has a letter of `BINDING_TYPES` for each. */
  layout(bindings: string): Layout {
    let layout = this.layouts.get(bindings);
    if (!layout) {
      const entries = Array.from(bindings, (letter, binding) => ({
        binding,
        visibility: COMPUTE_STAGE,
        buffer: { type: BINDING_TYPES[letter] },
      }));
      const group = this.watched().createBindGroupLayout({ entries });
      layout = { group, pipeline: this.device.createPipelineLayout({ bindGroupLayouts: [group] }) };
      this.layouts.set(bindings, layout);
    }
    return layout;
  }

  requireAlive(): void {
    if (this.lost === undefined) return;
    throw new Error(
      `the GPU device was lost (${this.lost}). Its sessions and tensors are gone, and a new ` +
        "session needs a new device, which Reprise opens unless you gave it your own",
    );
  }

  lose(reason: string): void {
    this.lost = reason.replace(/\.$/, "");
    this.engine.tell((exports) => {
      this.engine.lend(reason, (text) => {
        exports.lose_gpu(this.pointer, text);
      });
    });
  }

  abandon(error: Error): void {
    for (const job of this.jobs) job.abandon?.(error);
  }
}

export function refuse(error: GPUError | null | undefined): void {
  if (error) throw new Error(`WebGPU refused the work: ${error.message.trim()}`);
}
