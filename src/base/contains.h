// std::ranges::contains, which C++20 lacks.
#pragma once

#include <algorithm>

namespace reprise {

template <class List, class Item>
bool contains(const List& list, const Item& item) {
  return std::find(list.begin(), list.end(), item) != list.end();
}

}  // namespace reprise
