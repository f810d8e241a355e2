// Choosing a GPUDevice, and telling the compiler what it is.
import { env } from "onnxruntime-common";

import { platform } from "./platform.js";

const FEATURES: GPUFeatureName[] = ["shader-f16", "subgroups", "timestamp-query"];
const LIMITS = [
  "maxBufferSize",
  "maxComputeInvocationsPerWorkgroup",
  "maxComputeWorkgroupSizeX",
  "maxComputeWorkgroupStorageSize",
  "maxStorageBufferBindingSize",
  "maxStorageBuffersPerShaderStage",
] as const;
/** PCI's ids. */
const VENDORS: Record<string, number> = {
  amd: 0x1002,
  apple: 0x106b,
  arm: 0x13b5,
  intel: 0x8086,
  nvidia: 0x10de,
  qualcomm: 0x5143,
};
/** As `AdapterKind` in C++. */
const Kind = { discrete: 0, integrated: 1, software: 3 };

/** The flags as onnxruntime-web has them at run time, which their declared types do not say. */
const flags = env.webgpu as unknown as {
  adapter?: GPUAdapter;
  device?: GPUDevice;
  powerPreference?: GPUPowerPreference;
  forceFallbackAdapter?: boolean;
};
const ours = new WeakSet<GPUDevice>();
const lost = new WeakSet<GPUDevice>();
const used = new WeakSet<GPUAdapter>();
let opening: Promise<GPUDevice> | undefined;

function limitsOf(limits: GPUSupportedLimits): Record<string, number> {
  return Object.fromEntries(LIMITS.map((name) => [name, limits[name]]));
}

async function openDevice(): Promise<GPUDevice> {
  const { powerPreference = "high-performance", forceFallbackAdapter = false } = flags;
  const adapter =
    flags.adapter && !used.has(flags.adapter)
      ? flags.adapter
      : await (await platform.gpu()).requestAdapter({ powerPreference, forceFallbackAdapter });
  if (!adapter) {
    throw new Error(
      "Reprise needs WebGPU, which found no GPU here. Its driver may be missing, or blocked.",
    );
  }
  used.add(adapter);
  const device = await adapter.requestDevice({
    requiredFeatures: FEATURES.filter((name) => adapter.features.has(name)),
    requiredLimits: limitsOf(adapter.limits),
  });
  ours.add(device);
  void device.lost.then(() => lost.add(device));
  flags.adapter = adapter;
  return (flags.device = device);
}

/** The device of `env.webgpu`. If that was Reprise's own and is lost, a new one. */
export async function sharedDevice(): Promise<GPUDevice> {
  const known = flags.device;
  if (known && !ours.has(known)) return known;
  if (known) {
    // News of a loss may be on its way, and comes before the answer to this.
    known.pushErrorScope("validation");
    await known.popErrorScope().catch(() => null);
    if (!lost.has(known)) return known;
    if (flags.device !== known) return sharedDevice();
  }
  return (opening ??= openDevice().finally(() => (opening = undefined)));
}

/** Whether shaders can tell which subgroup they are in. */
export async function hasSubgroupIds(): Promise<boolean> {
  const gpu = await platform.gpu().catch(() => undefined);
  return gpu?.wgslLanguageFeatures.has("subgroup_id") ?? false;
}

/** For `capabilities_in` of src/web/exports.cpp. */
export function describe(device: GPUDevice, subgroupIds: boolean): string {
  const info = (device as Partial<GPUDevice>).adapterInfo;
  // Dawn writes "nvidia-h200" or "apple-m2-max", and the compiler knows "H200" and "Max".
  const model = info?.device.replace(/\b[a-z]/g, (letter) => letter.toUpperCase());
  const name = [info?.vendor, info?.architecture, model, info?.description].filter(Boolean).join(" ");
  const vendor = info?.vendor ?? "";
  const isSoftware = info?.isFallbackAdapter === true || /swiftshader|llvmpipe/i.test(name);
  // WebGPU does not tell whether a GPU is discrete.
  const kind = vendor === "nvidia" || vendor === "amd" ? Kind.discrete : Kind.integrated;
  const shuffles =
    subgroupIds &&
    device.features.has("subgroups") &&
    info?.subgroupMinSize === info?.subgroupMaxSize;
  return JSON.stringify({
    name,
    kind: isSoftware ? Kind.software : kind,
    vendor: VENDORS[vendor] ?? 0,
    limits: limitsOf(device.limits),
    f16: device.features.has("shader-f16"),
    timestamps: device.features.has("timestamp-query"),
    subgroup: (shuffles ? info?.subgroupMinSize : undefined) ?? 1,
  });
}
