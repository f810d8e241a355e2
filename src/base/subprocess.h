// Asking a question in a copy of the process, where the answer would leave threads behind.
#pragma once

#include <functional>
#include <optional>
#include <string>

namespace reprise {

/// What `answer` returns in a forked child. Nothing if the child fails or takes too long, and on
/// any system but Linux.
std::optional<std::string> answer_in_child(const std::function<std::string()>& answer);

}  // namespace reprise
