// The entry for Node.js: files by their paths, and WebGPU from Dawn.
import { accessSync, constants, openAsBlob } from "node:fs";

import { FileBytes } from "./file.js";
import { download, messageOf, platform } from "./platform.js";

const inBrowser = platform.gpu.bind(platform);
let dawn: GPU | undefined;

platform.gpu = async () => {
  if ((globalThis.navigator as Partial<Navigator> | undefined)?.gpu) return inBrowser();
  try {
    const { create } = await import("webgpu");
    return (dawn ??= create([]));
  } catch (cause) {
    throw new Error(
      `Reprise needs WebGPU, which Node.js gets from \`npm install webgpu\`: ${messageOf(cause)}`,
      { cause },
    );
  }
};

platform.read = async (location) => {
  if (/^(https?|blob|data):/.test(location.toString())) return download(location);
  const path = location.toString().startsWith("file:") ? new URL(location) : location;
  // readFile stops at 2 GiB, and openAsBlob does not say why it fails.
  accessSync(path, constants.R_OK);
  return FileBytes.ofBlob(await openAsBlob(path));
};

export * from "./index.js";
export { default } from "./index.js";
