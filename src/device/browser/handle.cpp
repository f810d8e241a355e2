#include "device/browser/handle.h"

#include <cstdlib>
#include <map>

namespace reprise::browser {
namespace {

std::map<int, SignalPtr>& signals() {
  static std::map<int, SignalPtr> all;
  return all;
}

}  // namespace

int checked(int result, Fault fault) {
  if (result >= 0) return result;
  const std::unique_ptr<char, decltype(&std::free)> text(js::take_failure(), std::free);
  fail(fault, text ? text.get() : "WebAssembly is out of memory");
}

int awaited(const SignalPtr& signal) {
  const int number = signals().empty() ? 0 : signals().rbegin()->first + 1;
  signals().emplace(number, signal);
  return number;
}

void settle(int number) {
  if (const auto entry = signals().extract(number)) entry.mapped()->set();
}

}  // namespace reprise::browser
