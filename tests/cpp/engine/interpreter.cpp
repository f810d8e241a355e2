#include "engine/interpreter.h"

#include <algorithm>
#include <deque>

#include "base/copy.h"
#include "engine/workgroup.h"

namespace reprise::test {
namespace {

int64_t products = 0;

/// A module's code is its position here.
std::deque<shader::Module>& modules() {
  static std::deque<shader::Module> all;
  return all;
}

shader::Source keep_module(const shader::Module& module) {
  modules().push_back(module);
  return source_of(module, cat(modules().size() - 1), "txt");
}

class HostBuffer final : public Buffer {
 public:
  explicit HostBuffer(int64_t size) : Buffer(size), words_(size / 4) {}
  static std::span<uint32_t> words(const BufferRange& range) {
    return std::span(dynamic_cast<HostBuffer&>(*range.buffer).words_)
        .subspan(range.offset / 4, range.size / 4);
  }
  std::span<std::byte> bytes() { return std::as_writable_bytes(std::span(words_)); }
  std::span<const std::byte> map() override { return bytes(); }
  void unmap() override {}

 private:
  std::vector<uint32_t> words_;
};

struct ModulePipeline final : Pipeline {
  const shader::Module* module = nullptr;
};

struct HostBindings final : Bindings {
  PipelinePtr pipeline;
  std::vector<BufferRange> ranges;
};

class Script final : public Recording {
 public:
  explicit Script(std::vector<Command> commands) : commands_(std::move(commands)) {}
  void prepare() override {}
  void submit() override {
    for (const Command& command : commands_)
      std::visit([](const auto& each) { run(each); }, command);
  }

 private:
  static void run(const DispatchCommand& command) {
    const auto& bindings = dynamic_cast<const HostBindings&>(*command.bindings);
    std::vector<std::span<uint32_t>> arrays(bindings.ranges.size());
    std::ranges::transform(bindings.ranges, arrays.begin(), HostBuffer::words);
    for (uint32_t group = 0; group < command.groups; ++group)
      products +=
          run_workgroup(*dynamic_cast<ModulePipeline&>(*bindings.pipeline).module, arrays, group);
  }
  static void run(const CopyCommand& command) {
    std::ranges::copy(HostBuffer::words(command.from),
                      HostBuffer::words({command.to, command.offset, command.from.size}).begin());
  }
  static void run(const ClearCommand& command) {
    std::ranges::fill(HostBuffer::words(command.range), 0);
  }

  std::vector<Command> commands_;
};

class Interpreter final : public Device {
 public:
  explicit Interpreter(Capabilities capabilities) : capabilities_(std::move(capabilities)) {}

  const Capabilities& capabilities() const override { return capabilities_; }
  shader::Printer printer() const override { return keep_module; }
  Health& health() const override { return *health_; }

  BufferPtr create_buffer(int64_t size, Buffer::Usage, const std::string&) override {
    return std::make_shared<HostBuffer>(size);
  }
  PipelinePtr create_pipeline(const shader::Source& source, bool) override {
    const auto made = std::make_shared<ModulePipeline>();
    made->module = &modules().at(std::stoul(source.code));
    return made;
  }
  std::shared_ptr<Bindings> bind(const PipelinePtr& pipeline,
                                 std::vector<BufferRange> ranges) override {
    const auto made = std::make_shared<HostBindings>();
    made->pipeline = pipeline;
    made->ranges = std::move(ranges);
    return made;
  }
  std::unique_ptr<Recording> record(std::vector<Command> commands) override {
    return std::make_unique<Script>(std::move(commands));
  }
  void write(Buffer& buffer, int64_t offset, std::span<const std::byte> data) override {
    copy_to_mapped(data, dynamic_cast<HostBuffer&>(buffer).bytes().subspan(offset));
  }
  void finish() override {}

 private:
  Capabilities capabilities_;
  std::unique_ptr<Health> health_ = std::make_unique<Health>();
};

}  // namespace

const Adapter& interpreter_of(Vendor vendor, const MatrixUnit& unit) {
  static auto& all = *new std::deque<Adapter>;
  const Limits limits{.workgroup_bytes = 64 << 10,
                      .workgroup_threads = 1024,
                      .rounds_halves = true,
                      .subgroup = unit.subgroup,
                      .matrix = unit};
  const Capabilities capabilities{"interpreter", AdapterKind::discrete, limits, vendor};
  return all.emplace_back(
      Adapter{.backend = "interpreter", .capabilities = capabilities, .open = [=](Debugging) {
                return std::make_shared<Interpreter>(capabilities);
              }});
}

int64_t interpreted_products() { return products; }

}  // namespace reprise::test
