#include "device/vulkan/memory.h"

#define VMA_IMPLEMENTATION
#define VMA_VULKAN_VERSION 1003000
#define VMA_STATIC_VULKAN_FUNCTIONS 0
#define VMA_DYNAMIC_VULKAN_FUNCTIONS 1
#define VMA_STATS_STRING_ENABLED 0
#include <vma/vk_mem_alloc.h>

namespace reprise::vulkan {

Allocator::Allocator(ContextPtr context) : context_(std::move(context)) {
  const VmaVulkanFunctions functions{vkGetInstanceProcAddr, vkGetDeviceProcAddr};
  const VmaAllocatorCreateInfo info{.physicalDevice = context_->origin().adapter,
                                    .device = context_->device(),
                                    // One empty block is kept for good.
                                    .preferredLargeHeapBlockSize = 64 << 20,
                                    .pVulkanFunctions = &functions,
                                    .instance = context_->origin().instance,
                                    .vulkanApiVersion = VK_API_VERSION_1_3};
  context_->check(vmaCreateAllocator(&info, &handle_), "make an allocator");
}

Allocator::~Allocator() {
  if (!context_->is_forked()) vmaDestroyAllocator(handle_);
}

Block::Block(std::shared_ptr<Allocator> allocator, int64_t size, Place place)
    : allocator_(std::move(allocator)), size_(size), place_(place) {
  VkBufferCreateInfo buffer{
      .sType = VK_STRUCTURE_TYPE_BUFFER_CREATE_INFO,
      .size = static_cast<VkDeviceSize>(size),
      .usage = VK_BUFFER_USAGE_TRANSFER_SRC_BIT | VK_BUFFER_USAGE_TRANSFER_DST_BIT};
  VmaAllocationCreateInfo wanted{.usage = VMA_MEMORY_USAGE_AUTO_PREFER_DEVICE};
  if (place == Place::device) {
    buffer.usage |= VK_BUFFER_USAGE_STORAGE_BUFFER_BIT | VK_BUFFER_USAGE_UNIFORM_BUFFER_BIT;
    // Otherwise a full card would go on, silently and slowly, in the host's memory.
    if (allocator_->context_->capabilities().kind == AdapterKind::discrete)
      wanted.requiredFlags = VK_MEMORY_PROPERTY_DEVICE_LOCAL_BIT;
    if (allocator_->context_->capabilities().unified_memory) {
      wanted.requiredFlags = VK_MEMORY_PROPERTY_HOST_COHERENT_BIT;
      wanted.flags =
          VMA_ALLOCATION_CREATE_MAPPED_BIT | VMA_ALLOCATION_CREATE_HOST_ACCESS_SEQUENTIAL_WRITE_BIT;
    }
  } else {
    wanted.usage = VMA_MEMORY_USAGE_AUTO_PREFER_HOST;
    wanted.requiredFlags = VK_MEMORY_PROPERTY_HOST_COHERENT_BIT;
    wanted.flags = VMA_ALLOCATION_CREATE_MAPPED_BIT |
                   (place == Place::upload ? VMA_ALLOCATION_CREATE_HOST_ACCESS_SEQUENTIAL_WRITE_BIT
                                           : VMA_ALLOCATION_CREATE_HOST_ACCESS_RANDOM_BIT);
  }
  VmaAllocationInfo given{};
  const VkResult result =
      vmaCreateBuffer(allocator_->handle_, &buffer, &wanted, &handle_, &allocation_, &given);
  allocator_->context_->check(result, cat("make a buffer of ", size, " bytes"));
  mapped_ = static_cast<std::byte*>(given.pMappedData);
}

Block::~Block() {
  if (!allocator_->context_->is_forked())
    vmaDestroyBuffer(allocator_->handle_, handle_, allocation_);
}

}  // namespace reprise::vulkan
