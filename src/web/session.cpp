#include "web/session.h"

#include <algorithm>

#include "base/json.h"
#include "device/open_devices.h"
#include "engine/whole_model.h"
#include "ops/foreign/foreign.h"
#include "web/imports.h"

namespace reprise::browser {
namespace {

Json describe(const std::vector<onnx::Port>& ports, const std::vector<ValueId>& ids,
              const ValueTable& values) {
  Json all = Json::array();
  for (size_t i = 0; i < ports.size(); ++i) {
    const OnnxValue& value = values[ids[i]];
    all.push_back({{"name", ports[i].name},
                   {"type", to_string(*value.type)},
                   {"shape", or_null(value.shape)},
                   {"axes", ports[i].axis_names},
                   {"optional", ports[i].is_optional}});
  }
  return all;
}

Model load_whole(Engine& engine, onnx::WholeModel& whole) {
  admit(engine, whole);
  return engine.load(whole.graph, *whole.values);
}

std::vector<DType> types_of(const std::vector<ValueId>& ids, const ValueTable& values) {
  std::vector<DType> types(ids.size());
  std::ranges::transform(ids, types.begin(), [&](ValueId id) { return *values[id].type; });
  return types;
}

/// The events of Chrome's trace format.
Json events_of(Profile& profile) {
  Json events = Json::array();
  profile.finish([&](const ProfileEvent& event) {
    Json arguments;
    for (const auto& [name, value] : event.arguments) arguments[name] = value;
    events.push_back({{"name", event.name},
                      {"ts", event.start_us},
                      {"dur", event.duration_us},
                      {"args", std::move(arguments)}});
  });
  return events;
}

void give_on_device(int run, size_t output, const DeviceTensor& tensor) {
  const std::vector<double> shape(tensor.shape.begin(), tensor.shape.end());
  auto kept = std::make_unique<DeviceTensor>(tensor);
  const BufferPtr buffer = tensor.allocation->buffer_on(tensor.allocation->device());
  checked(js::device_output(run, output, shape.data(), shape.size(), BrowserBuffer::handle(*buffer),
                            kept.get()));
  std::ignore = kept.release();
}

Task give_on_host(int run, size_t output, const DeviceTensor& tensor) {
  const std::vector<double> shape(tensor.shape.begin(), tensor.shape.end());
  const Handle bytes(js::host_output(run, output, shape.data(), shape.size()));
  if (tensor.bytes() == 0) co_return;
  if (const HostBytes known = tensor.allocation->host_copy(0, tensor.bytes())) {
    checked(js::write_bytes(bytes.get(), known->data(), known->size()));
    co_return;
  }
  const MappedSink sink = [&](Buffer& mapped, int64_t from, int64_t to, int64_t size) {
    checked(js::download(BrowserBuffer::handle(mapped), static_cast<double>(from), bytes.get(),
                         static_cast<double>(to), static_cast<double>(size)));
  };
  co_await tensor.allocation->download(0, tensor.bytes(), sink);
}

}  // namespace

std::string current_failure() {
  try {
    throw;
  } catch (const std::bad_alloc&) {
    return "WebAssembly is out of memory";
  } catch (const Error& error) {
    return error.what();
  } catch (const std::out_of_range&) {
    return "a node lacks something that its operator needs";
  } catch (const std::exception& error) {
    return cat("a node does not fit its operator (", error.what(), ')');
  }
}

Gpu::Gpu(int handle, Capabilities capabilities)
    : device(std::make_shared<BrowserDevice>(handle, capabilities)),
      adapter{.backend = "webgpu",
              .api = "WebGPU",
              .capabilities = std::move(capabilities),
              .has_frames = false,
              .open = [this](Debugging) { return device; }} {}

Gpu::~Gpu() { close_device(adapter); }

WebSession::WebSession(const Gpu& gpu, Options options, onnx::WholeModel whole)
    : device_(gpu.device),
      engine_(std::move(options), gpu.adapter,
              [](const std::string& text) { js::warn(text.c_str()); }),
      model_(load_whole(engine_, whole)),
      input_types_(types_of(whole.graph.inputs, *whole.values)),
      description_(
          json_text({{"inputs", describe(whole.inputs, whole.graph.inputs, *whole.values)},
                     {"outputs", describe(whole.outputs, whole.graph.outputs, *whole.values)}})) {}

std::vector<Argument> WebSession::arguments_in(std::span<const double> words) const {
  std::vector<Argument> arguments;
  while (!words.empty()) {
    const auto sizes = words.subspan(4, static_cast<size_t>(words[3]));
    Argument& argument = arguments.emplace_back(
        Argument{static_cast<Place>(words[0]), {sizes.begin(), sizes.end()}});
    const auto handle = static_cast<int>(words[1]);
    if (argument.place == Place::callers_buffer) {
      argument.buffer = device_->adopt(handle, static_cast<int64_t>(words[2]));
    } else if (handle != 0) {
      argument.bytes = std::make_shared<Handle>(handle);
    }
    words = words.subspan(4 + sizes.size());
  }
  return arguments;
}

/// Tensors that are the same bytes share an Allocation, which is how a cache is updated in place.
DeviceTensor WebSession::in_buffer(DType type, const Argument& argument,
                                   std::vector<DeviceTensor>& seen) {
  DeviceTensor tensor{type, argument.shape};
  for (const DeviceTensor& other : seen) {
    if (other.allocation->buffer_on(device_) != argument.buffer) continue;
    require(other.bytes() == tensor.bytes(), "two tensors of different sizes share a GPUBuffer");
    tensor.allocation = other.allocation;
    return tensor;
  }
  tensor.allocation = std::make_shared<Allocation>(device_, tensor.bytes(), argument.buffer);
  return seen.emplace_back(std::move(tensor));
}

DeviceTensor WebSession::input(DType type, const Argument& argument,
                               std::vector<DeviceTensor>& seen) {
  if (argument.place == Place::nowhere) return {type, shape_of_no_element()};
  if (argument.buffer) return in_buffer(type, argument, seen);
  DeviceTensor tensor = DeviceTensor::allocate(engine_.session().memory, type, argument.shape);
  if (tensor.bytes() > kLargestHostCopy) {
    const BufferPtr buffer = tensor.allocation->buffer_on(device_);
    checked(js::upload(argument.bytes->get(), BrowserBuffer::handle(*buffer)));
  } else if (tensor.bytes() > 0) {
    std::vector<std::byte> data(tensor.bytes());
    checked(js::read_bytes(argument.bytes->get(), 0, data.data(), data.size()));
    tensor.allocation->upload(0, data);
  }
  return tensor;
}

Task WebSession::run(int number, std::span<const double> words, std::shared_ptr<Profile> profile) {
  const std::vector<Argument> arguments = arguments_in(words);
  device_->check();
  Session& session = engine_.session();
  session.begin_run();
  std::vector<DeviceTensor> seen;
  std::vector<DeviceTensor> inputs(input_types_.size());
  for (size_t i = 0; i < inputs.size(); ++i) inputs[i] = input(input_types_[i], arguments[i], seen);
  const std::span wanted = std::span(arguments).subspan(inputs.size());
  std::vector<DeviceTensor> outputs(wanted.size());
  const Model::Destination destination = [&](size_t i, DType type,
                                             const std::vector<int64_t>& shape) {
    require(!wanted[i].buffer || wanted[i].shape == shape, "the tensor for output ", i,
            " has the shape ", wanted[i].shape, ", and the result has ", shape);
    return outputs[i] = wanted[i].buffer ? in_buffer(type, wanted[i], seen)
                                         : DeviceTensor::allocate(session.memory, type, shape);
  };
  Run run(session, std::nullopt);
  run.trace().profile = std::move(profile);
  co_await model_.run(run, inputs, destination);
  for (size_t i = 0; i < outputs.size(); ++i) {
    const Place place = wanted[i].place;
    if (place == Place::device && outputs[i].bytes() > 0) {
      give_on_device(number, i, outputs[i]);
    } else if (place == Place::device || place == Place::host) {
      co_await give_on_host(number, i, outputs[i]);
    }
  }
}

Task WebSession::run_and_report(int number, std::span<const double> words, bool profiled) {
  Json report;
  const auto profile = profiled ? std::make_shared<Profile>(engine_.session().id, 0) : nullptr;
  try {
    co_await run(number, words, profile);
  } catch (const std::exception&) {
    report["error"] = current_failure();
  }
  if (profile) {
    co_await engine_.session().tracer.deliver_late();
    report["events"] = events_of(*profile);
  }
  js::end_run(number, report.is_null() ? nullptr : json_text(report).c_str());
}

void WebSession::start(int run, std::span<const double> words, bool profiled) {
  task_.reset();
  task_.emplace(run_and_report(run, words, profiled));
}

}  // namespace reprise::browser
