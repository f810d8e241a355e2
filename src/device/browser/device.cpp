#include "device/browser/device.h"

namespace reprise::browser {
namespace {

struct BrowserPipeline final : Pipeline {
  explicit BrowserPipeline(int number) : handle(number) {}

  /// Each run gets a Signal of its own, by which TypeScript knows whose work follows.
  SignalPtr compiled() const override {
    if (checked(js::is_compiled(handle.get())) != 0) return nullptr;
    const auto signal = std::make_shared<Signal>();
    checked(js::request_pipeline(handle.get(), awaited(signal)));
    return signal;
  }

  Handle handle;
};

}  // namespace

SignalPtr BrowserBuffer::request_map() {
  if (mapped_) return mapped_;
  const auto signal = std::make_shared<Signal>();
  checked(js::request_map(handle_.get(), awaited(signal)));
  return mapped_ = signal;
}

std::span<const std::byte> BrowserBuffer::map() {
  fail(Fault::internal, "a browser's buffer is not in WebAssembly's memory");
}

void BrowserBuffer::read(int64_t offset, std::span<std::byte> data) {
  checked(js::read_buffer(handle_.get(), static_cast<double>(offset), data.data(), data.size()));
}

void BrowserBuffer::unmap() {
  if (std::exchange(mapped_, nullptr)) js::unmap(handle_.get());
}

BufferPtr BrowserDevice::create_buffer(int64_t size, Buffer::Usage usage, const std::string&) {
  check();
  return std::make_shared<BrowserBuffer>(
      js::create_buffer(handle(), static_cast<double>(size), static_cast<int>(usage)), size);
}

BufferPtr BrowserDevice::adopt(int handle, int64_t size) {
  if (BufferPtr known = adopted_[handle].lock()) return known;
  std::erase_if(adopted_, [](const auto& entry) { return entry.second.expired(); });
  const BufferPtr made = std::make_shared<BrowserBuffer>(handle, size);
  adopted_[handle] = made;
  return made;
}

// A browser checks every index, whatever is asked.
PipelinePtr BrowserDevice::create_pipeline(const shader::Source& source, bool /*checked*/) {
  check();
  std::string bindings = source.has_parameters ? "u" : "";
  for (const shader::Access access : source.bindings)
    bindings += access == shader::Access::read ? 'r' : 'w';
  return std::make_shared<BrowserPipeline>(
      js::create_pipeline(handle(), source.code.c_str(), bindings.c_str()));
}

std::shared_ptr<Bindings> BrowserDevice::bind(const PipelinePtr& pipeline,
                                              std::vector<BufferRange> ranges) {
  check();
  std::vector<double> words;
  for (const BufferRange& range : ranges) {
    words.insert(words.end(), {static_cast<double>(BrowserBuffer::handle(*range.buffer)),
                               static_cast<double>(range.offset), static_cast<double>(range.size)});
  }
  const int own = static_cast<const BrowserPipeline&>(*pipeline).handle.get();
  return std::make_shared<BrowserBindings>(js::create_bindings(own, words.data(), words.size()),
                                           pipeline, std::move(ranges));
}

void BrowserDevice::write(Buffer& buffer, int64_t offset, std::span<const std::byte> data) {
  check();
  checked(js::write_buffer(BrowserBuffer::handle(buffer), static_cast<double>(offset), data.data(),
                           data.size()));
}

SignalPtr BrowserDevice::request_finish() {
  const auto signal = std::make_shared<Signal>();
  checked(js::request_finish(handle(), awaited(signal)));
  return signal;
}

}  // namespace reprise::browser
