#include "provider/addresses.h"

#include <map>

#include "base/arithmetic.h"
#include "base/error.h"
#include "provider/coexistence.h"

namespace reprise {
namespace {

// Beyond the 52 bits that a process is given, so that a stray access on the host faults; and below
// the top byte, which Arm ignores.
constexpr uintptr_t kFirstAddress = uintptr_t{1} << 53U;
constexpr uintptr_t kEndOfAddresses = uintptr_t{1} << 55U;

/// A gap follows each range, so that the end of one is not the start of the next.
uintptr_t extent_of(const Allocation& allocation) { return round_up(allocation.size() + 1, 4096); }

struct AddressTable {
  std::mutex mutex;
  std::map<uintptr_t, std::shared_ptr<Allocation>> allocations;
  uintptr_t next = kFirstAddress;

  /// The first free range from `next` on, or zero. It starts again at the first address once.
  uintptr_t find_room(uintptr_t bytes) const {
    for (uintptr_t address : {next, kFirstAddress}) {
      for (auto live = allocations.lower_bound(address);
           live != allocations.end() && live->first < address + bytes; ++live)
        address = live->first + extent_of(*live->second);
      if (address + bytes <= kEndOfAddresses) return address;
    }
    return 0;
  }
};

/// Never destroyed: tensors may outlive this library's static objects.
AddressTable& addresses() {
  static AddressTable& table = *new AddressTable;
  return table;
}

}  // namespace

void* register_allocation(std::shared_ptr<Allocation> allocation) {
  constexpr int64_t kLargest = int64_t{1} << 44;
  if (allocation->size() < 0 || allocation->size() > kLargest) return nullptr;
  AddressTable& table = addresses();
  const std::lock_guard lock(table.mutex);
  const uintptr_t address = table.find_room(extent_of(*allocation));
  if (address == 0) return nullptr;
  table.next = address + extent_of(*allocation);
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
  if (!inside) require_uncontested_memory();
  require(inside, "a tensor of ", bytes,
          " bytes is not inside Reprise's device memory: it was freed, is too small, or belongs to "
          "another provider");
  return {found->second, static_cast<int64_t>(wanted - found->first)};
}

}  // namespace reprise
