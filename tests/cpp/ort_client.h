// Reprise as a C program meets it: through ONNX Runtime's C API, and through reprise.h. The two
// libraries are those that REPRISE_ORT_LIBRARY and REPRISE_LIBRARY name. A failed call throws.
#pragma once

#include <filesystem>
#include <map>
#include <memory>

#include "onnx_model.h"
#include "reprise/reprise.h"
#include "support.h"

struct OrtSession;
struct OrtValue;

namespace reprise::test {

using OrtTensor = std::shared_ptr<OrtValue>;
using Settings = std::map<std::string, std::string>;

/// Copies `data`, unless it is null.
OrtTensor on_host(const Dims& shape, const void* data, Element type = Element::f32);
OrtTensor on_device(const Dims& shape, const void* data, Element type = Element::f32);
/// A device tensor that owns nothing.
OrtTensor at_address(void* address, const Dims& shape, Element type = Element::f32);
std::byte* address_of(const OrtTensor& tensor);
void copy(const OrtTensor& from, const OrtTensor& to);
std::vector<uint8_t> bytes_of(const OrtTensor& tensor);
Floats floats_of(const OrtTensor& tensor);

/// CPU fallback is off, unless `forceCpuNodeNames` is given.
class Client {
 public:
  enum class Execution : uint8_t { sequential, parallel };

  explicit Client(const Model& model, const Settings& options = {},
                  Execution execution = Execution::sequential);

  /// Returns the model's one output, which is `output` if that is given, and else on the host.
  OrtTensor run(const std::vector<OrtTensor>& inputs, const Settings& run_options = {},
                const OrtTensor& output = nullptr) const;
  /// Profiles this run alone, into a file whose name starts with `prefix`.
  OrtTensor run_profiled(const OrtTensor& input, const std::filesystem::path& prefix) const;
  /// Through an IOBinding, with the output in the session's own device memory.
  OrtTensor run_to_device(const OrtTensor& input) const;
  void release_graph(int id) const;

 private:
  Names inputs_;
  std::string output_;
  std::shared_ptr<OrtSession> session_;
};

inline Settings capture(bool on = true) { return {{"enableGraphCapture", on ? "1" : "0"}}; }
inline Settings graph_id(int id) { return {{"gpu_graph_id", std::to_string(id)}}; }

/// Runs `mlp` from host to host on the input that `rows` and `seed` give, and compares.
testing::AssertionResult runs_right(const Client& client, const Mlp& mlp, int64_t rows, int seed,
                                    const Settings& run_options = {});

/// A function of reprise.h, from the library that ONNX Runtime has loaded.
void* exported(const char* name);
#define REPRISE_EXPORTED(name) reinterpret_cast<decltype(&(name))>(::reprise::test::exported(#name))

RepriseStats stats();
std::vector<RepriseGraph> graphs();

}  // namespace reprise::test
