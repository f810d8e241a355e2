// Nodes that run on ONNX Runtime's own threads. tools/sanitizers/thread.txt names this file.
#include "ort_client.h"

namespace reprise::test {
namespace {

TEST(ParallelExecution, ACapturingSessionRunsOnceForEachCall) {
  const Mlp mlp;
  const Client client(mlp.model(), capture(), Client::Execution::parallel);
  for (int run = 0; run < 3; ++run) {
    const uint64_t submits = stats().submits;
    EXPECT_TRUE(runs_right(client, mlp, 4, run, graph_id(1)));
    EXPECT_EQ(stats().submits, submits + 1);
  }
}

}  // namespace
}  // namespace reprise::test
