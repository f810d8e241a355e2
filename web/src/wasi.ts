// The little that the C library asks of a system: a clock and random numbers.
import type { Heap } from "./heap.js";

const NOT_SUPPORTED = 52;

export function systemImports(heap: Heap): WebAssembly.Imports {
  const known: WebAssembly.ModuleImports = {
    clock_time_get(_clock: number, _precision: bigint, result: number): number {
      heap.view(result).setBigUint64(0, BigInt(Math.round(performance.now() * 1e6)), true);
      return 0;
    },
    random_get(pointer: number, size: number): number {
      crypto.getRandomValues(heap.bytes(pointer, size));
      return 0;
    },
    environ_sizes_get(count: number, size: number): number {
      for (const result of [count, size]) heap.view(result).setUint32(0, 0, true);
      return 0;
    },
    environ_get: () => 0,
  };
  return {
    env: { emscripten_notify_memory_growth: () => undefined },
    wasi_snapshot_preview1: new Proxy(known, {
      get: (all, name: string) => all[name] ?? (() => NOT_SUPPORTED),
    }),
  };
}
