// Runs a model at two batch sizes, each as a named graph, checks it against the CPU provider, and
// releases the graphs one by one. The model takes one float tensor, and gives one.
#include <onnxruntime_cxx_api.h>
#include <reprise/reprise.h>

#include <algorithm>
#include <cmath>
#include <filesystem>
#include <functional>
#include <iostream>
#include <numeric>
#include <stdexcept>
#include <string>
#include <unordered_map>
#include <vector>

namespace {

constexpr const char* kProvider = "RepriseExecutionProvider";

Ort::Session open_on_device(Ort::Env& env, const std::filesystem::path& model) {
  env.RegisterExecutionProviderLibrary(kProvider, std::filesystem::path(REPRISE_PATH).native());
  for (const Ort::ConstEpDevice& device : env.GetEpDevices()) {
    if (device.EpName() != std::string(kProvider)) continue;
    const std::unordered_map<std::string, std::string> settings{{"enableGraphCapture", "1"}};
    Ort::SessionOptions options;
    options.AppendExecutionProvider_V2(env, {device}, settings);
    return {env, model.c_str(), options};
  }
  throw std::runtime_error("Reprise found no adapter");
}

std::vector<float> run(Ort::Session& session, int graph, int64_t batch, float seed) {
  std::vector<int64_t> shape = session.GetInputTypeInfo(0).GetTensorTypeAndShapeInfo().GetShape();
  std::replace(shape.begin(), shape.end(), int64_t{-1}, batch);
  std::vector<float> x(std::accumulate(shape.begin(), shape.end(), size_t{1}, std::multiplies()));
  std::generate(x.begin(), x.end(), [&] { return std::sin(++seed); });
  const Ort::MemoryInfo host = Ort::MemoryInfo::CreateCpu(OrtArenaAllocator, OrtMemTypeDefault);
  const Ort::Value input =
      Ort::Value::CreateTensor(host, x.data(), x.size(), shape.data(), shape.size());

  Ort::RunOptions options;
  options.AddConfigEntry("gpu_graph_id", std::to_string(graph).c_str());
  const std::string from = session.GetInputNames().at(0);
  const std::string to = session.GetOutputNames().at(0);
  const char* const names[] = {from.c_str(), to.c_str()};
  const std::vector<Ort::Value> outputs = session.Run(options, &names[0], &input, 1, &names[1], 1);
  const float* y = outputs[0].GetTensorData<float>();
  return {y, y + outputs[0].GetTensorTypeAndShapeInfo().GetElementCount()};
}

/// Calls SessionReleaseCapturedGraph by its place in OrtApi, because headers before 1.27 lack it.
void release(Ort::Session& session, int graph) {
  constexpr uint32_t kVersion = 27;
  constexpr size_t kPlace = 421;
  using Release = OrtStatus*(ORT_API_CALL*)(OrtSession*, int);
  const OrtApi* api = OrtGetApiBase()->GetApi(kVersion);
  if (api == nullptr) throw std::runtime_error("releasing a graph needs ONNX Runtime 1.27");
  Ort::ThrowOnError(reinterpret_cast<const Release*>(api)[kPlace](session, graph));
}

void print_graphs() {
  std::vector<RepriseGraph> graphs(RepriseGetGraphs(nullptr, 0));
  RepriseGetGraphs(graphs.data(), graphs.size());
  std::cout << "graphs alive:";
  for (const RepriseGraph& graph : graphs) std::cout << ' ' << graph.id;
  std::cout << '\n';
}

void demonstrate(const std::filesystem::path& model) {
  Ort::Env env;
  Ort::Session device = open_on_device(env, model);
  Ort::Session cpu(env, model.c_str(), Ort::SessionOptions());
  const auto close = [](float a, float b) { return std::abs(a - b) <= 1e-4F * (1 + std::abs(b)); };
  for (int round = 0; round < 4; ++round) {
    for (const auto& [graph, batch] : {std::pair{1, 1}, std::pair{2, 16}}) {
      const std::vector<float> ours = run(device, graph, batch, static_cast<float>(round));
      const std::vector<float> expected = run(cpu, graph, batch, static_cast<float>(round));
      if (!std::equal(ours.begin(), ours.end(), expected.begin(), expected.end(), close)) {
        throw std::runtime_error("the result differs from the CPU provider's");
      }
    }
  }
  RepriseStats stats;
  RepriseGetStats(&stats, sizeof stats);
  std::cout << "8 runs match the CPU provider; replays: " << stats.replays << '\n';
  print_graphs();
  for (const int graph : {1, 2}) {
    release(device, graph);
    print_graphs();
  }
}

}  // namespace

int main(int count, char** words) {
  try {
    if (count != 2) throw std::runtime_error("usage: named_graphs MODEL");
    demonstrate(words[1]);
    return 0;
  } catch (const std::exception& error) {
    std::cerr << error.what() << '\n';
    return 1;
  }
}
