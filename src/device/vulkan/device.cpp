#include "device/vulkan/pipeline_cache.h"
#include "device/vulkan/resources.h"

namespace reprise::vulkan {
namespace {

class VulkanDevice final : public Device {
 public:
  explicit VulkanDevice(const ContextPtr& context)
      : context_(context),
        queue_(std::make_shared<Queue>(context)),
        descriptor_pools_(std::make_shared<DescriptorPools>(context)),
        pipeline_cache_(context) {}

  const Capabilities& capabilities() const override { return context_->capabilities(); }
  shader::Printer printer() const override { return shader::print_spirv; }
  shader::Printer listing_printer() const override { return shader::print_glsl; }

  BufferPtr create_buffer(int64_t size, Buffer::Usage usage, const std::string& label) override {
    check();
    const BlockPtr block = queue_->allocate(
        size, usage == Buffer::Usage::readback ? Block::Place::readback : Block::Place::device);
    // A caller may read a tensor that nothing has written.
    if (usage == Buffer::Usage::storage || usage == Buffer::Usage::weight) {
      block->is_weight = usage == Buffer::Usage::weight;
      queue_->clear(block);
    }
    if (context_->has_labels()) {
      const std::string name = valid_utf8(label);
      const VkDebugUtilsObjectNameInfoEXT info{
          VK_STRUCTURE_TYPE_DEBUG_UTILS_OBJECT_NAME_INFO_EXT, nullptr, VK_OBJECT_TYPE_BUFFER,
          reinterpret_cast<uint64_t>(block->handle()), name.c_str()};
      vkSetDebugUtilsObjectNameEXT(context_->device(), &info);
    }
    return std::make_shared<VulkanBuffer>(queue_, block);
  }

  PipelinePtr create_pipeline(const shader::Source& source, bool checked) override {
    check();
    bool compiled = false;
    auto pipeline = std::make_shared<VulkanPipeline>(context_, source, checked,
                                                     pipeline_cache_.handle(), compiled);
    if (compiled) pipeline_cache_.note_addition();
    return pipeline;
  }

  void save_pipelines(bool last) override {
    check();
    pipeline_cache_.save(last);
  }

  std::shared_ptr<Bindings> bind(const PipelinePtr& pipeline,
                                 std::vector<BufferRange> ranges) override {
    check();
    std::vector<BlockRange> blocks(ranges.size());
    std::ranges::transform(ranges, blocks.begin(), VulkanBuffer::range);
    auto bindings = std::make_shared<VulkanBindings>();
    bindings->set = std::make_shared<DescriptorSet>(
        descriptor_pools_, std::static_pointer_cast<VulkanPipeline>(pipeline), std::move(blocks));
    bindings->ranges = std::move(ranges);
    return bindings;
  }

  std::unique_ptr<Recording> record(std::vector<Command> commands) override {
    return make_recording(queue_, std::move(commands));
  }

  void write(Buffer& buffer, int64_t offset, std::span<const std::byte> data) override {
    queue_->write(VulkanBuffer::block(buffer), offset, data);
  }

  bool takes_pieces() const override { return true; }

  void finish() override { queue_->wait(queue_->submit(nullptr)); }

  Debugging debugging() const override { return context_->origin().debugging; }
  /// RenderDoc knows an instance by the loader's table, to which its handle points.
  void* debugger_key() const override {
    return *reinterpret_cast<void**>(context_->origin().instance);
  }
  std::unique_ptr<Presenter> make_presenter() override { return vulkan::make_presenter(queue_); }

  Health& health() const override { return *context_; }

 private:
  ContextPtr context_;
  std::shared_ptr<Queue> queue_;
  std::shared_ptr<DescriptorPools> descriptor_pools_;
  PipelineCache pipeline_cache_;
};

}  // namespace

std::shared_ptr<Device> open(const Origin& origin, const Capabilities& capabilities) {
  return std::make_shared<VulkanDevice>(std::make_shared<Context>(origin, capabilities));
}

}  // namespace reprise::vulkan
