#include "provider/addresses.h"

#include <map>

#include "base/arithmetic.h"
#include "base/error.h"

namespace reprise {
namespace {

struct AddressTable {
  std::mutex mutex;
  std::map<uintptr_t, std::shared_ptr<Allocation>> allocations;
  /// Outside what any processor maps, so a stray access on the host faults.
  uintptr_t next = uintptr_t{1} << 61U;
};

/// Never destroyed: tensors may outlive this library's static objects.
AddressTable& addresses() {
  static AddressTable& table = *new AddressTable;
  return table;
}

}  // namespace

void* register_allocation(std::shared_ptr<Allocation> allocation) {
  // A gap follows each range, so that the end of one is not the start of the next.
  constexpr int64_t kPage = 4096;
  constexpr int64_t kLargest = int64_t{1} << 44;
  if (allocation->size() < 0 || allocation->size() > kLargest) return nullptr;
  AddressTable& table = addresses();
  const std::lock_guard lock(table.mutex);
  const uintptr_t address = table.next;
  table.next += round_up(allocation->size() + 1, kPage);
  table.allocations.emplace(address, std::move(allocation));
  return reinterpret_cast<void*>(address);  // NOLINT(performance-no-int-to-ptr)
}

void unregister_allocation(void* address) {
  decltype(AddressTable::allocations)::node_type removed;  // destroyed outside the lock
  const std::lock_guard lock(addresses().mutex);
  removed = addresses().allocations.extract(reinterpret_cast<uintptr_t>(address));
}

bool is_allocated(const void* address) {
  const std::lock_guard lock(addresses().mutex);
  return addresses().allocations.contains(reinterpret_cast<uintptr_t>(address));
}

Location locate(const void* address, int64_t bytes) {
  const auto wanted = reinterpret_cast<uintptr_t>(address);
  const std::lock_guard lock(addresses().mutex);
  auto found = addresses().allocations.upper_bound(wanted);
  const bool follows_one = found != addresses().allocations.begin();
  if (follows_one) --found;
  const bool inside =
      follows_one && wanted - found->first + bytes <= static_cast<uint64_t>(found->second->size());
  require(inside, "a tensor of ", bytes,
          " bytes is not inside Reprise's device memory: it was freed, is too small, or belongs to "
          "another provider");
  return {found->second, static_cast<int64_t>(wanted - found->first)};
}

}  // namespace reprise
