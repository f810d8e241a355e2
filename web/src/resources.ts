// The objects behind the engine's handles.
import { type Gpu, type Layout, MAP_READ, MAP_WRITE, Usage } from "./gpu.js";
import { messageOf } from "./platform.js";

/** Above this size Dawn's `writeBuffer` allocates new memory each time, which is slow. */
const MOST_UNSTAGED_BYTES = 4 << 20;

export class DeviceBuffer {
  private mapped: Uint8Array | Error | undefined;
  private staging: GPUBuffer | undefined;
  private uploads = 0;

  /** `forget` is given for a caller's buffer, which is not destroyed. */
  constructor(
    readonly gpu: Gpu,
    readonly buffer: GPUBuffer,
    private readonly forget?: () => void,
  ) {}

  release(): void {
    this.staging?.destroy();
    if (this.forget) this.forget();
    else this.buffer.destroy();
  }

  /** A partial last word is filled with zeros. */
  write(offset: number, data: Uint8Array): void {
    const { queue } = this.gpu.watched();
    const whole = data.length - (data.length % 4);
    if (whole > 0) queue.writeBuffer(this.buffer, offset, data, 0, whole);
    if (whole === data.length) return;
    const last = new Uint8Array(4);
    last.set(data.subarray(whole));
    queue.writeBuffer(this.buffer, offset + whole, last);
  }

  /** Writes an input. A buffer that takes large ones again and again keeps memory to stage them. */
  upload(data: Uint8Array): void {
    const isLarge = data.length > MOST_UNSTAGED_BYTES;
    if (isLarge && ++this.uploads === 2) {
      const usage = Usage.mapWrite | Usage.copySource;
      const { size } = this.buffer;
      this.staging = this.gpu.watched().createBuffer({ size, usage, mappedAtCreation: true });
    }
    const { staging } = this;
    if (!isLarge || staging?.mapState !== "mapped") {
      this.write(0, data);
      return;
    }
    const size = Math.ceil(data.length / 4) * 4;
    new Uint8Array(staging.getMappedRange(0, size)).fill(0, data.length).set(data);
    staging.unmap();
    const device = this.gpu.watched();
    const encoder = device.createCommandEncoder();
    encoder.copyBufferToBuffer(staging, 0, this.buffer, 0, size);
    device.queue.submit([encoder.finish()]);
    // Should this fail, later inputs are written without it.
    staging.mapAsync(MAP_WRITE).catch(() => undefined);
  }

  requestMap(signal: number): void {
    const mapping = this.buffer.mapAsync(MAP_READ).then(() => {
      this.mapped = new Uint8Array(this.buffer.getMappedRange());
    });
    this.gpu.signal(signal, mapping, (error) => (this.mapped = error));
  }

  read(offset: number, size: number): Uint8Array {
    if (this.mapped instanceof Uint8Array && this.buffer.mapState === "mapped") {
      return this.mapped.subarray(offset, offset + size);
    }
    const cause = this.mapped instanceof Error ? ` (${this.mapped.message})` : "";
    throw new Error(`the GPU device was lost before its results were read${cause}`);
  }

  unmap(): void {
    this.mapped = undefined;
    this.buffer.unmap();
  }
}

export class Pipeline {
  readonly layout: Layout;
  /** It does not reject: `get` tells of a failure. */
  readonly compiling: Promise<unknown>;
  private made: GPUComputePipeline | Error | undefined;

  constructor(
    readonly gpu: Gpu,
    code: string,
    bindings: string,
  ) {
    this.layout = gpu.layout(bindings);
    const module = gpu.watched().createShaderModule({ code });
    this.compiling = gpu.device
      .createComputePipelineAsync({ layout: this.layout.pipeline, compute: { module } })
      .catch((error: unknown) => new Error(`a shader did not compile: ${messageOf(error)}`))
      .then((made) => (this.made = made));
  }

  get isCompiled(): boolean {
    return this.made !== undefined;
  }

  get(): GPUComputePipeline {
    if (!this.made) throw new Error("a pipeline is not ready");
    if (this.made instanceof Error) throw this.made;
    return this.made;
  }
}

export class Bindings {
  constructor(
    readonly pipeline: GPUComputePipeline,
    readonly group: GPUBindGroup,
  ) {}
}
