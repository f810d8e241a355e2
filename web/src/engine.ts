// The one instance of the WebAssembly, which all sessions share.
import { deviceImports } from "./device-imports.js";
import { Gpu } from "./gpu.js";
import { type Exports, Heap } from "./heap.js";
import { messageOf, readFile } from "./platform.js";
import { runImports } from "./run.js";
import { systemImports } from "./wasi.js";

export const settings = {
  /** Where the engine is. Set it before the first session, if the file is served elsewhere. */
  wasmUrl: new URL("./reprise.wasm", import.meta.url) as URL | string,
};

/** An import's result is a handle, or nothing. */
export type Imports = Record<string, (...numbers: number[]) => unknown>;

export class Engine extends Heap {
  private readonly gpus = new Map<GPUDevice, Gpu>();
  /** After a trap its memory cannot be trusted, and new sessions get another. */
  crash: Error | undefined;
  private failure = "";

  static async load(module: WebAssembly.Module): Promise<Engine> {
    const engine = new Engine();
    const imports = { ...systemImports(engine), reprise: engine.ownImports() };
    const instance = await WebAssembly.instantiate(module, imports);
    engine.exports = instance.exports as unknown as Exports;
    engine.exports._initialize();
    return engine;
  }

  /** Every call of C++ goes through here. */
  enter<T>(call: (exports: Exports) => T): T {
    if (this.crash) throw this.crash;
    try {
      return call(this.exports);
    } catch (cause) {
      const text = `Reprise's engine has stopped (${messageOf(cause)}). A new session starts it again.`;
      this.crash = new Error(text, { cause });
      for (const gpu of this.gpus.values()) gpu.abandon(this.crash);
      throw this.crash;
    } finally {
      for (const gpu of this.gpus.values()) gpu.closeScopes();
    }
  }

  /** For a call that nobody waits for. Those who do wait have heard of a crash. */
  tell(call: (exports: Exports) => void): void {
    try {
      this.enter(call);
    } catch {
      return;
    }
  }

  gpuFor(device: GPUDevice, subgroupIds: boolean): Gpu {
    const known = this.gpus.get(device);
    if (known) return known;
    const gpu = new Gpu(this, device, subgroupIds);
    this.gpus.set(device, gpu);
    void device.lost.then((info) => {
      gpu.lose(info.message || info.reason);
      this.gpus.delete(device);
    });
    return gpu;
  }

  /** An exception must not pass through C++, which could not catch it. */
  private ownImports(): WebAssembly.ModuleImports {
    const imports: WebAssembly.ModuleImports = { take_failure: () => this.copy(this.failure) };
    const all: Imports = {
      release: (handle) => {
        this.release(handle);
      },
      ...deviceImports(this),
      ...runImports(this),
    };
    for (const [name, call] of Object.entries(all)) {
      imports[name] = (...numbers: number[]) => {
        try {
          return call(...numbers);
        } catch (error) {
          this.failure = messageOf(error);
          return -1;
        }
      };
    }
    return imports;
  }
}

let loading: Promise<Engine> | undefined;
let loaded: Engine | undefined;

async function start(): Promise<Engine> {
  try {
    const file = await readFile(settings.wasmUrl);
    return (loaded = await Engine.load(await WebAssembly.compile(file.head(file.size))));
  } catch (error) {
    loading = undefined;
    throw error;
  }
}

export function engine(): Promise<Engine> {
  if (loaded?.crash) loading = loaded = undefined;
  return (loading ??= start());
}

/** Counts since the engine started, and what it holds now. Empty before the first session. */
export function stats(): Record<string, number> {
  const own = loaded;
  if (!own || own.crash) return {};
  const counters = JSON.parse(own.text(own.enter((e) => e.read_counters()))) as object;
  return { ...counters, handles: own.handles, wasmBytes: own.exports.memory.buffer.byteLength };
}
