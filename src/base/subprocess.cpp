#include "base/subprocess.h"

#ifdef __linux__
#include <fcntl.h>
#include <poll.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <csignal>
#include <tuple>
#endif

namespace reprise {

#ifdef __linux__
namespace {

/// The text up to a zero byte, which shows that it is whole.
std::optional<std::string> read_answer(int pipe) {
  constexpr int kPatienceMs = 20'000;
  std::string text;
  std::array<char, 1024> piece{};
  while (!text.ends_with('\0')) {
    pollfd waited{pipe, POLLIN, 0};
    const int ready = poll(&waited, 1, kPatienceMs);
    if (ready < 0 && errno == EINTR) continue;
    const ssize_t count = ready > 0 ? read(pipe, piece.data(), piece.size()) : 0;
    if (count <= 0) return std::nullopt;
    text.append(piece.data(), count);
  }
  text.pop_back();
  return text;
}

}  // namespace

std::optional<std::string> answer_in_child(const std::function<std::string()>& answer) {
  std::array<int, 2> ends{};
  if (pipe2(ends.data(), O_CLOEXEC) != 0) return std::nullopt;
  const pid_t child = fork();
  if (child == 0) {
    try {
      const std::string text = answer();
      std::ignore = write(ends[1], text.c_str(), text.size() + 1);
    } catch (...) {  // NOLINT(bugprone-empty-catch): the parent sees that there is no answer
    }
    _exit(0);
  }
  close(ends[1]);
  std::optional<std::string> text = child > 0 ? read_answer(ends[0]) : std::nullopt;
  close(ends[0]);
  if (child > 0) {
    // A host that reaps every child may have let this one's number go already.
    if (!text && waitpid(child, nullptr, WNOHANG) == 0) kill(child, SIGKILL);
    while (waitpid(child, nullptr, 0) < 0 && errno == EINTR) {
    }
  }
  return text;
}
#else
std::optional<std::string> answer_in_child(const std::function<std::string()>&) {
  return std::nullopt;
}
#endif

}  // namespace reprise
