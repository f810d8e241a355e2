// What to install, on the system that this is built for, when a backend finds no adapter.
#pragma once

#include "base/platform.h"

namespace reprise::advice {

constexpr const char* kVulkan = by_system<const char*>(
    "Install the GPU's driver and the Vulkan loader (libvulkan1). Without a GPU, Mesa's lavapipe "
    "(mesa-vulkan-drivers) runs on the CPU",
    "Install the newest driver from the GPU's maker, which brings vulkan-1.dll. The one from "
    "Windows Update may lack it",
    "macOS has no Vulkan of its own. Use the default backend, which runs on Metal, or install the "
    "Vulkan SDK");

constexpr const char* kWebGpu = by_system<const char*>(
    kVulkan,
    "Install the newest driver from the GPU's maker. It has to offer Vulkan, or Direct3D 12 with "
    "Shader Model 6; that also needs dxcompiler.dll beside Reprise's library",
    "Reprise needs a Mac with Metal, which a virtual machine or a sandbox may hide");

constexpr const char* kOpenClLoader = by_system<const char*>(
    "Install it (ocl-icd-libopencl1 on Debian and Ubuntu) and the device's OpenCL driver",
    "Install the newest driver from the GPU's maker, or Microsoft's OpenCL Compatibility Pack",
    "It is part of macOS until Apple removes it: use the default backend, which runs on Metal");

constexpr const char* kOpenClDriver = by_system<const char*>(
    "Install the device's OpenCL driver, and see that a file in /etc/OpenCL/vendors names it. "
    "Without a GPU, PoCL (pocl-opencl-icd) runs on the CPU",
    kOpenClLoader, "Use the default backend, which runs on Metal");

}  // namespace reprise::advice
