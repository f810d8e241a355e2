// The API of onnxruntime-web: that of onnxruntime-common, with Reprise behind every session.
import * as common from "onnxruntime-common";

import { settings, stats } from "./engine.js";
import { Session } from "./session.js";

export * from "onnxruntime-common";

// It has a name of its own, since another library on the page may have taken "webgpu".
const BACKEND = "reprise";

interface Choice extends common.InferenceSession.ExecutionProviderOption {
  device?: GPUDevice;
}

const backend: common.Backend = {
  init: () => Promise.resolve(),
  createInferenceSessionHandler(model, options = {}) {
    const [choice] = options.executionProviders as Choice[];
    return Session.create(model, options, choice?.device);
  },
};
// Below zero, it serves only those who name it.
common.registerBackend(BACKEND, backend, -1);

function onReprise(options: common.InferenceSession.SessionOptions = {}): typeof options {
  const choices = (options.executionProviders ?? []) as (string | Choice)[];
  const [device] = choices.flatMap((each) => (typeof each === "string" ? [] : (each.device ?? [])));
  const choice: Choice = { name: BACKEND, device };
  return { ...options, executionProviders: [choice] };
}

/** The options come last, after any offset and length. */
function create(model: unknown, ...rest: unknown[]): Promise<common.InferenceSession> {
  const words = rest.filter((word) => word !== undefined);
  const options = typeof words.at(-1) === "object" ? words.pop() : undefined;
  const start = model instanceof URL ? model.href : model;
  const all = [start, ...words, onReprise(options ?? undefined)];
  return common.InferenceSession.create(...(all as [string]));
}

/** It is onnxruntime-common's class, but for `create`. */
export const InferenceSession = new Proxy(common.InferenceSession, {
  get: (target, name) => (name === "create" ? create : (Reflect.get(target, name) as unknown)),
});
export type InferenceSession = common.InferenceSession;

/** What only Reprise has. */
export const reprise = Object.assign(settings, { stats });
