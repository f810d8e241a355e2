#include "ort_client.h"

#include <onnxruntime_c_api.h>

#include <cstdlib>
#include <cstring>
#include <filesystem>
#include <stdexcept>

#ifdef _WIN32
#include <windows.h>
#else
#include <dlfcn.h>
#endif

namespace reprise::test {
namespace {

constexpr const char* kProvider = "RepriseExecutionProvider";

std::filesystem::path path_in(const std::string& variable) {
  const char* path = std::getenv(variable.c_str());
  if (path == nullptr) throw std::runtime_error(variable + " is not set; `./dev test cpp` sets it");
  return path;
}

void* symbol(const std::string& variable, const std::string& name) {
  const std::filesystem::path path = path_in(variable);
#ifdef _WIN32
  HMODULE library = LoadLibraryW(path.c_str());
  void* found = library == nullptr ? nullptr : GetProcAddress(library, name.c_str());
#else
  void* library = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
  void* found = library == nullptr ? nullptr : dlsym(library, name.c_str());
#endif
  if (found == nullptr) throw std::runtime_error("cannot load " + name + " from " + path.string());
  return found;
}

const OrtApiBase& api_base() {
  static const OrtApiBase* base =
      reinterpret_cast<decltype(&OrtGetApiBase)>(symbol("REPRISE_ORT_LIBRARY", "OrtGetApiBase"))();
  return *base;
}

const OrtApi& api() { return *api_base().GetApi(ORT_API_VERSION); }

void check(OrtStatus* status) {
  if (status == nullptr) return;
  const std::string message = api().GetErrorMessage(status);
  api().ReleaseStatus(status);
  throw std::runtime_error(message);
}

/// What `function` writes to its last parameter.
template <class T, class Function, class... Arguments>
T get(Function function, Arguments... arguments) {
  T result{};
  check(function(arguments..., &result));
  return result;
}

template <class T, class Function, class... Arguments>
std::shared_ptr<T> create(void(ORT_API_CALL* release)(T*), Function function,
                          Arguments... arguments) {
  return {get<T*>(function, arguments...), release};
}

struct Runtime {
  OrtEnv* env = nullptr;
  const OrtEpDevice* device = nullptr;
  const OrtMemoryInfo* memory = nullptr;
  OrtAllocator* device_allocator = nullptr;
  OrtAllocator* host_allocator = nullptr;
};

OrtEnv* opened_env = nullptr;

/// Loaded on first use, so that the tests of the compiler need neither library.
const Runtime& runtime() {
  static const Runtime loaded = [] {
    // Tests make runs fail, which ONNX Runtime would log.
    Runtime made{get<OrtEnv*>(api().CreateEnv, ORT_LOGGING_LEVEL_FATAL, "reprise_tests")};
    check(api().RegisterExecutionProviderLibrary(made.env, kProvider,
                                                 path_in("REPRISE_LIBRARY").c_str()));
    opened_env = made.env;
    const OrtEpDevice* const* devices = nullptr;
    for (size_t i = get<size_t>(api().GetEpDevices, made.env, &devices); i-- > 0;) {
      if (std::string(api().EpDevice_EpName(devices[i])) == kProvider) made.device = devices[i];
    }
    if (made.device == nullptr) throw std::runtime_error("Reprise offers no device");
    made.memory = api().EpDevice_MemoryInfo(made.device, OrtDeviceMemoryType_DEFAULT);
    made.device_allocator = get<OrtAllocator*>(api().GetSharedAllocator, made.env, made.memory);
    made.host_allocator = get<OrtAllocator*>(api().GetAllocatorWithDefaultOptions);
    return made;
  }();
  return loaded;
}

class Unloader : public testing::Environment {
  void TearDown() override {
    if (opened_env == nullptr) return;
    check(api().UnregisterExecutionProviderLibrary(opened_env, kProvider));
    api().ReleaseEnv(opened_env);
    EXPECT_EQ(stats().device_bytes, 0U) << "device memory has leaked";
  }
};
const testing::Environment* const kUnloader = testing::AddGlobalTestEnvironment(new Unloader);

OrtTensor allocate(OrtAllocator* allocator, const Dims& shape, Element type) {
  return create(api().ReleaseValue, api().CreateTensorAsOrtValue, allocator, shape.data(),
                shape.size(), static_cast<ONNXTensorElementDataType>(type));
}

size_t size_of(const OrtTensor& tensor) {
  return get<size_t>(api().GetTensorSizeInBytes, tensor.get());
}

}  // namespace

OrtTensor on_host(const Dims& shape, const void* data, Element type) {
  OrtTensor tensor = allocate(runtime().host_allocator, shape, type);
  if (data != nullptr) std::memcpy(address_of(tensor), data, size_of(tensor));
  return tensor;
}

OrtTensor on_device(const Dims& shape, const void* data, Element type) {
  OrtTensor tensor = allocate(runtime().device_allocator, shape, type);
  if (data != nullptr) copy(on_host(shape, data, type), tensor);
  return tensor;
}

OrtTensor at_address(void* address, const Dims& shape, Element type) {
  return create(api().ReleaseValue, api().CreateTensorWithDataAsOrtValue, runtime().memory, address,
                size_of(on_host(shape, nullptr, type)), shape.data(), shape.size(),
                static_cast<ONNXTensorElementDataType>(type));
}

std::byte* address_of(const OrtTensor& tensor) {
  return static_cast<std::byte*>(get<void*>(api().GetTensorMutableData, tensor.get()));
}

void copy(const OrtTensor& from, const OrtTensor& to) {
  const OrtValue* source = from.get();
  OrtValue* target = to.get();
  check(api().CopyTensors(runtime().env, &source, &target, nullptr, 1));
}

std::vector<uint8_t> bytes_of(const OrtTensor& tensor) {
  OrtTensor host = tensor;
  OrtMemoryInfoDeviceType place{};
  api().MemoryInfoGetDeviceType(get<const OrtMemoryInfo*>(api().GetTensorMemoryInfo, tensor.get()),
                                &place);
  if (place != OrtMemoryInfoDeviceType_CPU) {
    host = on_host({static_cast<int64_t>(size_of(tensor))}, nullptr, Element::u8);
    copy(tensor, host);
  }
  const auto* data = reinterpret_cast<const uint8_t*>(address_of(host));
  return {data, data + size_of(host)};
}

Floats floats_of(const OrtTensor& tensor) {
  const std::vector<uint8_t> bytes = bytes_of(tensor);
  Floats values(bytes.size() / sizeof(float));
  if (!bytes.empty()) std::memcpy(values.data(), bytes.data(), bytes.size());
  return values;
}

Client::Client(const Model& model, const Settings& options, Execution execution)
    : inputs_(model.inputs), output_(model.outputs.at(0)) {
  const auto settings = create(api().ReleaseSessionOptions, api().CreateSessionOptions);
  // The arena would hide the ends of host tensors, and their passing between threads, from
  // sanitizers.
  check(api().DisableCpuMemArena(settings.get()));
  check(api().SetIntraOpNumThreads(settings.get(), 1));
  if (execution == Execution::parallel) {
    check(api().SetSessionExecutionMode(settings.get(), ORT_PARALLEL));
    check(api().SetInterOpNumThreads(settings.get(), 2));
  }
  if (!options.contains("forceCpuNodeNames"))
    check(api().AddSessionConfigEntry(settings.get(), "session.disable_cpu_ep_fallback", "1"));
  std::vector<const char*> keys;
  std::vector<const char*> values;
  for (const auto& [key, value] : options) {
    keys.push_back(key.c_str());
    values.push_back(value.c_str());
  }
  check(api().SessionOptionsAppendExecutionProvider_V2(settings.get(), runtime().env,
                                                       &runtime().device, 1, keys.data(),
                                                       values.data(), keys.size()));
  const std::string bytes = model.bytes();
  session_ = create(api().ReleaseSession, api().CreateSessionFromArray, runtime().env, bytes.data(),
                    bytes.size(), settings.get());
}

OrtTensor Client::run(const std::vector<OrtTensor>& inputs, const Settings& run_options,
                      const OrtTensor& output) const {
  const auto options = create(api().ReleaseRunOptions, api().CreateRunOptions);
  for (const auto& [key, value] : run_options)
    check(api().AddRunConfigEntry(options.get(), key.c_str(), value.c_str()));
  std::vector<const char*> names;
  std::vector<const OrtValue*> values;
  for (const OrtTensor& input : inputs) {
    names.push_back(inputs_.at(names.size()).c_str());
    values.push_back(input.get());
  }
  const char* output_name = output_.c_str();
  OrtValue* result = output.get();
  check(api().Run(session_.get(), options.get(), names.data(), values.data(), values.size(),
                  &output_name, 1, &result));
  if (result == nullptr) throw std::runtime_error("the run gave no output");
  return output ? output : OrtTensor(result, api().ReleaseValue);
}

OrtTensor Client::run_profiled(const OrtTensor& input, const std::filesystem::path& prefix) const {
  const auto options = create(api().ReleaseRunOptions, api().CreateRunOptions);
  check(api().RunOptionsEnableProfiling(options.get(), prefix.c_str()));
  const char* name = inputs_.at(0).c_str();
  const OrtValue* value = input.get();
  const char* output_name = output_.c_str();
  return create(api().ReleaseValue, api().Run, session_.get(), options.get(), &name, &value, 1,
                &output_name, 1);
}

OrtTensor Client::run_to_device(const OrtTensor& input) const {
  const auto binding = create(api().ReleaseIoBinding, api().CreateIoBinding, session_.get());
  check(api().BindInput(binding.get(), inputs_.at(0).c_str(), input.get()));
  check(api().BindOutputToDevice(binding.get(), output_.c_str(), runtime().memory));
  check(api().RunWithBinding(session_.get(), nullptr, binding.get()));
  OrtValue** values = nullptr;
  get<size_t>(api().GetBoundOutputValues, binding.get(), runtime().host_allocator, &values);
  OrtTensor output(values[0], api().ReleaseValue);
  check(api().AllocatorFree(runtime().host_allocator, static_cast<void*>(values)));
  return output;
}

void Client::release_graph(int id) const {
  // SessionReleaseCapturedGraph is newer than the headers.
  constexpr int kVersion = 27;
  constexpr int kSlot = 421;
  using Release = OrtStatus*(ORT_API_CALL*)(OrtSession*, int);
  check(reinterpret_cast<const Release*>(api_base().GetApi(kVersion))[kSlot](session_.get(), id));
}

testing::AssertionResult runs_right(const Client& client, const Mlp& mlp, int64_t rows, int seed,
                                    const Settings& run_options) {
  const Floats x = Mlp::input(rows, seed);
  try {
    const Floats y = floats_of(client.run({on_host({rows, Mlp::kWidth}, x.data())}, run_options));
    return testing::AssertionResult(y == mlp.expected(x))
           << "the output for " << rows << " rows and seed " << seed;
  } catch (const std::runtime_error& error) {
    return testing::AssertionFailure() << error.what();
  }
}

void* exported(const char* name) { return symbol("REPRISE_LIBRARY", name); }

RepriseStats stats() {
  static const auto get_stats = REPRISE_EXPORTED(RepriseGetStats);
  RepriseStats now{};
  get_stats(&now, sizeof now);
  return now;
}

std::vector<RepriseGraph> graphs() {
  static const auto get_graphs = REPRISE_EXPORTED(RepriseGetGraphs);
  std::vector<RepriseGraph> list(256);
  list.resize(std::min(get_graphs(list.data(), list.size()), list.size()));
  return list;
}

}  // namespace reprise::test
