// What C++ and TypeScript share: WebAssembly's memory, and the table of handles.

/** The functions of src/web/exports.cpp. */
export interface Exports {
  memory: WebAssembly.Memory;
  _initialize(): void;
  allocate(size: number): number;
  deallocate(pointer: number): void;
  settle_signal(signal: number): void;
  open_gpu(handle: number, description: number): number;
  lose_gpu(gpu: number, reason: number): void;
  create_session(gpu: number, request: number): number;
  start_run(session: number, run: number, words: number, count: number, profiled: number): void;
  release_session(session: number): void;
  release_tensor(tensor: number): void;
  read_counters(): number;
}

export interface Held {
  /** Called when C++ lets go of it. */
  release?(): void;
}

const encoder = new TextEncoder();
const decoder = new TextDecoder("utf-8", { ignoreBOM: true });

/** Pointers arrive as signed numbers. A view is valid only until the next call of C++. */
export class Heap {
  exports!: Exports;
  private readonly held = new Map<number, object>();
  private last = 0;

  hold(value: object): number {
    do this.last = (this.last % 0x7fffffff) + 1;
    while (this.held.has(this.last));
    this.held.set(this.last, value);
    return this.last;
  }

  get<T extends object>(handle: number, kind: abstract new (...words: never[]) => T): T {
    const value = this.held.get(handle);
    if (!(value instanceof kind)) throw new Error(`internal error in Reprise: a stale handle`);
    return value;
  }

  release(handle: number): void {
    const value: Held | undefined = this.held.get(handle);
    this.held.delete(handle);
    value?.release?.();
  }

  get handles(): number {
    return this.held.size;
  }

  bytes(pointer: number, size: number): Uint8Array<ArrayBuffer> {
    return new Uint8Array(this.exports.memory.buffer, pointer >>> 0, size >>> 0);
  }

  view(pointer: number): DataView {
    return new DataView(this.exports.memory.buffer, pointer >>> 0);
  }

  numbers(pointer: number, count: number): Float64Array {
    return new Float64Array(this.exports.memory.buffer, pointer >>> 0, count);
  }

  text(pointer: number): string {
    const rest = new Uint8Array(this.exports.memory.buffer, pointer >>> 0);
    return decoder.decode(rest.subarray(0, rest.indexOf(0)));
  }

  /** A copy that the taker frees. It is null if there is no room. */
  copy(data: string | Float64Array): number {
    const bytes =
      typeof data === "string" ? encoder.encode(data + "\0") : new Uint8Array(data.buffer);
    const pointer = this.exports.allocate(bytes.length);
    if (pointer !== 0) this.bytes(pointer, bytes.length).set(bytes);
    return pointer;
  }

  lend<T>(data: string | Float64Array, use: (pointer: number) => T): T {
    const pointer = this.copy(data);
    if (pointer === 0) throw new Error("WebAssembly is out of memory");
    const result = use(pointer);
    this.exports.deallocate(pointer);
    return result;
  }
}
