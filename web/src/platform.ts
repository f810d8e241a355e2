// What differs between a browser and Node.js, whose entry replaces these.
import { FileBytes } from "./file.js";

export interface Platform {
  gpu(): Promise<GPU>;
  read(location: string | URL): Promise<FileBytes>;
}

export function messageOf(error: unknown): string {
  return error instanceof Error ? error.message : String(error);
}

export async function download(location: string | URL): Promise<FileBytes> {
  const response = await fetch(location);
  if (!response.ok) throw new Error(`the server answered ${response.status}`);
  const file = await FileBytes.ofResponse(response);
  // A development server answers with its index page for a file that it lacks. Others give every
  // file this type.
  const isHtml = response.headers.get("content-type")?.startsWith("text/html");
  if (isHtml && /^\s*<[!a-z]/i.test(file.opening(256))) {
    throw new Error("the server answered with a web page");
  }
  return file;
}

export const platform: Platform = {
  gpu() {
    const gpu = (globalThis.navigator as Partial<Navigator> | undefined)?.gpu;
    if (gpu) return Promise.resolve(gpu);
    const cause = isSecureContext
      ? "this browser does not have it, or has it turned off"
      : "browsers offer it only to pages from HTTPS or localhost";
    return Promise.reject(new Error(`Reprise needs WebGPU, and ${cause}.`));
  },
  read: download,
};

export async function readFile(location: string | URL): Promise<FileBytes> {
  try {
    return await platform.read(location);
  } catch (cause) {
    throw new Error(`Reprise cannot load ${location.toString()}: ${messageOf(cause)}.`, { cause });
  }
}
