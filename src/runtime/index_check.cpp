#include "runtime/index_check.h"

#include <cstring>

#include "base/error.h"

namespace reprise {
namespace {

[[noreturn]] void report(const Program::Check& check, const Sizes& sizes, int64_t position,
                         size_t axis) {
  const std::vector<int64_t> data = evaluate(check.data, sizes);
  fail(Fault::invalid, check.node, " with data ", data, " and indices ",
       evaluate(check.positions, sizes), ": index ", position, " is out of range for axis ", axis,
       check.advice.empty() ? "" : ". ", check.advice);
}

}  // namespace

bool check_indices_on_host(const Program& program, const Sizes& sizes,
                           std::span<const DeviceTensor> inputs) {
  bool complete = true;
  for (const auto& [code, check] : program.checks) {
    const DeviceTensor* input = check.input < 0 ? nullptr : &inputs[check.input];
    const auto copy =
        input == nullptr ? nullptr : input->allocation->host_copy(input->offset, input->bytes());
    complete = complete && copy;
    if (!copy) continue;
    const int64_t size = sizes(check.data[check.axis]);
    const int64_t count = element_count(input->shape);
    for (int64_t i = 0; i < count; ++i) {
      const int64_t position = read_scalar(input->type, copy->data(), i).integer;
      if (position < (check.counts_from_end ? -size : 0) || position >= size)
        report(check, sizes, position, check.axis);
    }
  }
  return complete;
}

void check_error_record(const Program& program, const Sizes& sizes,
                        std::span<const std::byte> record) {
  ErrorRecord error{};
  std::memcpy(&error, record.data(), sizeof error);
  if (error.node != 0) report(program.checks.at(error.node), sizes, error.position, error.axis);
}

}  // namespace reprise
