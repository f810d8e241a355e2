// What stands behind an InferenceSession of onnxruntime-common.
import type {
  InferenceSession,
  InferenceSessionHandler,
  SessionHandler,
  Tensor,
} from "onnxruntime-common";

import { load, type Loaded } from "./load.js";
import { borrow } from "./loans.js";
import { messageOf } from "./platform.js";
import { Profiler } from "./profile.js";
import { type Argument, Run } from "./run.js";
import { Place, Port } from "./tensors.js";

type Options = InferenceSession.SessionOptions;

const PLACES: Record<string, number> = {
  cpu: Place.host,
  "cpu-pinned": Place.host,
  "gpu-buffer": Place.device,
};

const ONLY_ON_HOST: Tensor.Type[] = ["int8", "int16", "uint16", "uint64"];

function sentence(action: string, cause: unknown): Error {
  const text = messageOf(cause).replace(/\.?$/, ".");
  return new Error(text.startsWith("Reprise") ? text : `Reprise cannot ${action}: ${text}`, {
    cause,
  });
}

function placesOf(outputs: Port[], wanted: Options["preferredOutputLocation"]): number[] {
  const named = new Map(typeof wanted === "object" ? Object.entries(wanted) : []);
  return outputs.map((port) => {
    const location = typeof wanted === "string" ? wanted : (named.get(port.name) ?? "cpu");
    const place = PLACES[location];
    if (place === Place.device && ONLY_ON_HOST.includes(port.type)) {
      throw port.error(`is ${port.type}, which a Tensor cannot hold in a GPUBuffer`);
    }
    if (place !== undefined) return place;
    throw port.error(`cannot go to '${location}': the locations are cpu and gpu-buffer`);
  });
}

function given(port: Port, tensor: Tensor): Argument {
  const data = port.check(tensor);
  // No kernel binds an empty tensor.
  const isEmpty = tensor.dims.includes(0);
  if (data instanceof Uint8Array || isEmpty) {
    const bytes = isEmpty ? new Uint8Array() : data;
    return { port, place: Place.host, dims: [...tensor.dims], data: bytes, tensor };
  }
  return { port, place: Place.callersBuffer, dims: [...tensor.dims], data, tensor };
}

export class Session implements InferenceSessionHandler {
  readonly inputNames: string[];
  readonly outputNames: string[];
  readonly inputMetadata: InferenceSession.ValueMetadata[];
  readonly outputMetadata: InferenceSession.ValueMetadata[];
  private readonly inputs: Port[];
  private readonly outputs: Port[];
  private readonly places: number[];
  private readonly profiler: Profiler;
  /** The engine takes one run of a session at a time. */
  private last: Promise<unknown> | undefined;
  private isReleased = false;

  static async create(
    model: string | Uint8Array,
    options: Options,
    device?: GPUDevice,
  ): Promise<Session> {
    let loaded: Loaded | undefined;
    try {
      loaded = await load(model, options, device);
      return new Session(loaded, options);
    } catch (error) {
      if (loaded) unload(loaded);
      throw sentence("load the model", error);
    }
  }

  private constructor(
    private readonly loaded: Loaded,
    options: Options,
  ) {
    this.inputs = loaded.inputs.map((declared) => new Port("input", declared));
    this.outputs = loaded.outputs.map((declared) => new Port("output", declared));
    this.inputNames = this.inputs.map((port) => port.name);
    this.outputNames = this.outputs.map((port) => port.name);
    this.inputMetadata = this.inputs.map((port) => port.metadata);
    this.outputMetadata = this.outputs.map((port) => port.metadata);
    this.places = placesOf(this.outputs, options.preferredOutputLocation ?? "cpu");
    this.profiler = new Profiler(loaded.gpu.device);
    if (options.enableProfiling) this.profiler.start();
  }

  async run(
    feeds: SessionHandler.FeedsType,
    fetches: SessionHandler.FetchesType,
  ): Promise<SessionHandler.ReturnType> {
    try {
      if (this.isReleased) throw new Error("its session has been released");
      const run = new Run(this.loaded.gpu, this.inputsIn(feeds), this.outputsIn(fetches));
      await this.inTurn(run);
      return Object.fromEntries(
        run.outputs.flatMap(({ port, tensor }) => (tensor ? [[port.name, tensor]] : [])),
      );
    } catch (error) {
      throw sentence("run the model", error);
    }
  }

  async dispose(): Promise<void> {
    if (this.isReleased) return;
    this.isReleased = true;
    await this.last;
    unload(this.loaded);
  }

  startProfiling(): void {
    this.profiler.start();
  }

  endProfiling(): void {
    this.profiler.end();
  }

  private inputsIn(feeds: Record<string, Tensor | null>): Argument[] {
    const unknown = Object.keys(feeds).find((name) => !this.inputNames.includes(name));
    if (unknown !== undefined) {
      throw new Error(`it has no input '${unknown}', only ${this.inputNames.join(", ") || "none"}`);
    }
    return this.inputs.map((port) => {
      const tensor = feeds[port.name];
      if (tensor) return given(port, tensor);
      if (port.declared.optional) return { port, place: Place.nowhere, dims: [] };
      throw port.error("is no Tensor");
    });
  }

  private outputsIn(fetches: SessionHandler.FetchesType): Argument[] {
    return this.outputs.map((port, i) => {
      const tensor = fetches[port.name];
      if (tensor) return given(port, tensor);
      const place = tensor === null ? this.places[i] : undefined;
      return { port, place: place ?? Place.nowhere, dims: [] };
    });
  }

  private async inTurn(run: Run): Promise<void> {
    const perform = (): Promise<void> => run.perform(this.loaded.session, this.profiler);
    // The caller may use its arrays again as soon as it has asked for the run.
    for (const input of this.last ? run.inputs : []) {
      if (input.data instanceof Uint8Array) input.data = input.data.slice();
    }
    const loans = [...run.inputs, ...run.outputs].flatMap(({ place, data }) =>
      place === Place.callersBuffer ? [borrow(data as GPUBuffer)] : [],
    );
    const own = this.last ? this.last.then(perform) : perform();
    const ended = (this.last = own.catch(() => undefined));
    try {
      await own;
    } finally {
      if (this.last === ended) this.last = undefined;
      for (const end of loans) end();
    }
  }
}

function unload({ gpu, session }: Loaded): void {
  gpu.engine.tell((exports) => {
    exports.release_session(session);
  });
}
