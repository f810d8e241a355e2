// Buffers and their memory. This is the only user of Vulkan Memory Allocator, whose header is
// heavy.
#pragma once

#include <memory>
#include <span>

#include "device/vulkan/context.h"

struct VmaAllocator_T;
struct VmaAllocation_T;

namespace reprise::vulkan {

class Allocator : public Resource {
 public:
  explicit Allocator(ContextPtr context);
  ~Allocator() override;

 private:
  friend class Block;
  ContextPtr context_;
  VmaAllocator_T* handle_ = nullptr;
};

class Block : public Resource {
 public:
  enum class Place : uint8_t { device, upload, readback };

  Block(std::shared_ptr<Allocator> allocator, int64_t size, Place place);
  ~Block() override;

  VkBuffer handle() const { return handle_; }
  int64_t size() const { return size_; }
  Place place() const { return place_; }
  /// All are but those on a device with memory of its own. The memory is coherent.
  bool is_mapped() const { return mapped_ != nullptr; }
  std::span<std::byte> bytes() const { return {mapped_, static_cast<size_t>(size_)}; }

  /// Of a readback block: the last submit that wrote it.
  std::atomic<uint64_t> writer = 0;
  /// No work can be using it while it is written.
  bool is_weight = false;

 private:
  std::shared_ptr<Allocator> allocator_;
  int64_t size_;
  Place place_;
  VkBuffer handle_{};
  VmaAllocation_T* allocation_ = nullptr;
  std::byte* mapped_ = nullptr;
};
using BlockPtr = std::shared_ptr<Block>;

}  // namespace reprise::vulkan
