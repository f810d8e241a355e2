#include "trace/verbose.h"

#include <algorithm>
#include <atomic>
#include <cstdio>
#include <regex>

#include "base/error.h"
#include "base/platform.h"
#include "trace/delivery.h"

namespace reprise {
namespace {

constexpr std::string_view kPrefix = "reprise_verbose,v1,";

/// Text that stays on its line, and that a spreadsheet does not take for a formula.
std::string quoted_field(std::string_view text) {
  std::string out = text.find_first_of("=+-@") == 0 ? "\"'" : "\"";
  for (const char c : text) {
    if (c == '"') {
      out += "\"\"";
    } else if (c == '\n') {
      out += "\\n";
    } else if (static_cast<unsigned char>(c) < ' ') {
      out += c < 16 ? "\\u000" : "\\u001";
      out += "0123456789abcdef"[c % 16];
    } else {
      out += c;
    }
  }
  return out + '"';
}

std::string field(std::string_view text) {
  const auto is_special = [](unsigned char c) { return c < ' ' || c == ',' || c == '"'; };
  const bool plain = text.find_first_of("=+-@") != 0 && std::ranges::none_of(text, is_special);
  return plain ? std::string(text) : quoted_field(text);
}

/// Exact, and with a point whatever the host's locale.
std::string milliseconds(int64_t nanoseconds) {
  constexpr int64_t kMillion = 1000000;
  return cat(nanoseconds / kMillion, '.', cat(kMillion + nanoseconds % kMillion).substr(1));
}

int64_t since_epoch(int64_t time) {
  static const int64_t offset =
      std::chrono::nanoseconds(std::chrono::system_clock::now().time_since_epoch()).count() -
      host_time();
  return time + offset;
}

/// Writes whole lines, in pieces that a pipe keeps apart from other writers' output.
void write_lines(std::string_view lines) {
  constexpr size_t kAtomicWrite = 4096;
  while (!lines.empty()) {
    size_t last = lines.rfind('\n', kAtomicWrite - 1);
    if (last == std::string_view::npos) last = lines.find('\n');
    // A log that cannot be written must not fail a run.
    std::ignore = std::fwrite(lines.data(), 1, last + 1, stdout);
    std::ignore = std::fflush(stdout);
    lines.remove_prefix(last + 1);
  }
}

void print(std::string_view lines) {
  without_sigpipe([text = valid_utf8(lines)] { write_lines(text); });
}

void print_in_order(std::string lines) {
  deliver_in_order([lines = std::move(lines)] { print(lines); });
}

bool flag(const char* name, bool otherwise) {
  const std::string value = environment_variable(name);
  require(value.empty() || value == "0" || value == "1", name, " cannot be '", value,
          "': the allowed values are 0, 1");
  return value.empty() ? otherwise : value == "1";
}

std::function<bool(std::string_view)> filter_of(const std::string& pattern) {
  // The standard library matches by recursion, which a very long text would overflow.
  constexpr size_t kLongest = 512;
  require(pattern.size() <= kLongest, "REPRISE_VERBOSE's filter is longer than ", kLongest);
  try {
    return [regex = std::regex(pattern)](std::string_view text) {
      text = text.substr(0, kLongest);
      return std::regex_search(text.begin(), text.end(), regex);
    };
  } catch (const std::regex_error& error) {
    fail(Fault::invalid, "REPRISE_VERBOSE's filter '", pattern,
         "' is not a regular expression: ", error.what());
  }
}

}  // namespace

bool Verbose::set(std::string_view word) {
  const bool all = word == "all";
  const bool profile = all || word == "profile" || word == "2";
  const bool exec = profile || word == "profile_exec" || word == "1";
  const bool create = profile || word == "profile_create";
  const bool dispatch = all || word == "dispatch";
  const bool errors = all || word == "error" || word == "1" || word == "2";
  const bool none = word == "none" || word == "0";
  exec_ = !none && (exec_ || exec);
  create_ = !none && (create_ || create);
  dispatch_ = !none && (dispatch_ || dispatch);
  errors_ = !none && (errors_ || errors);
  return exec || create || dispatch || errors || none || word.empty();
}

Verbose Verbose::from_environment() {
  constexpr std::string_view kFilter = "filter=";
  Verbose verbose;
  const std::string value = environment_variable("REPRISE_VERBOSE");
  std::optional<std::string> pattern;
  bool in_pattern = false;
  for (size_t start = 0; start < value.size();) {
    const std::string word = value.substr(start, value.find(',', start) - start);
    start += word.size() + 1;
    if (word.starts_with(kFilter)) {
      pattern = word.substr(kFilter.size());
      in_pattern = true;
    } else if (verbose.set(word)) {
      in_pattern = false;
    } else {
      // A pattern may hold commas.
      require(in_pattern, "REPRISE_VERBOSE cannot hold '", word,
              "': the allowed values are none, error, dispatch, profile_create, profile_exec, "
              "profile, all, filter=REGEX, 0, 1, 2");
      *pattern += ',' + word;
    }
  }
  if (pattern) verbose.filter_ = filter_of(*pattern);
  verbose.timestamps_ = flag("REPRISE_VERBOSE_TIMESTAMP", false);
  verbose.asynchronous_ = flag("REPRISE_ASYNC_VERBOSE", true);
  return verbose;
}

void Verbose::header(uint64_t session, std::string_view device) const {
  if (!shows_anything()) return;
  // Sessions read the environment anew, so the columns can change within a process.
  static std::atomic<int> printed = -1;
  if (const int columns = timestamps_ ? 1 : 0; printed.exchange(columns) != columns) {
    print_in_order(
        cat(kPrefix, "info,Reprise " REPRISE_VERSION "\n", kPrefix,
            "info,template:", timestamps_ ? "timestamp," : "",
            "operation,session,graph_id,operator,kernel,variant,nodes,shapes,flops,bytes,time\n"));
  }
  info(session, cat("device:", device));
}

void Verbose::info(uint64_t session, std::string_view text) const {
  if (shows_anything())
    print_in_order(cat(kPrefix, "info,session:", session, ',', field(text), '\n'));
}

std::string Verbose::start_of_line(std::string_view operation, int64_t time) const {
  return cat(kPrefix, timestamps_ ? milliseconds(since_epoch(time)) + ',' : "", operation, ',');
}

void Verbose::error(std::string_view text) const {
  if (errors_) print_in_order(cat(start_of_line("error", host_time()), quoted_field(text), '\n'));
}

void Verbose::dispatch(uint64_t session, std::string_view text) const {
  if (!dispatch_ || (filter_ && !filter_(text))) return;
  print_in_order(cat(start_of_line("dispatch", host_time()),
                     quoted_field(cat("session ", session, ": ", text)), '\n'));
}

bool Verbose::passes(const KernelInfo& kernel) const {
  return !filter_ || filter_(kernel.op) || filter_(kernel.kernel) || filter_(kernel.variant) ||
         std::ranges::any_of(kernel.nodes, std::cref(filter_));
}

std::string Verbose::kernel_line(std::string_view operation, const RunInfo& run,
                                 const KernelInfo& kernel, Interval time) const {
  if (!passes(kernel)) return {};
  return cat(start_of_line(operation, time.start), run.session, ',',
             run.graph_id ? cat(*run.graph_id) : "", ',', field(kernel.op), ',',
             field(kernel.kernel), ',', field(kernel.variant), ',', field(kernel.nodes_json()), ',',
             field(kernel.shapes), ',', kernel.flops, ',', kernel.bytes, ',',
             milliseconds(time.length()), '\n');
}

void Verbose::create(const RunInfo& run, const KernelInfo& kernel, bool cache_hit,
                     Interval time) const {
  if (create_)
    print_in_order(
        kernel_line(cache_hit ? "create:cache_hit" : "create:cache_miss", run, kernel, time));
}

void Verbose::exec(const KernelTimes& submit) const {
  if (!exec_) return;
  std::string lines;
  for (size_t i = 0; i < submit.times.size(); ++i)
    lines += kernel_line("exec", submit.run, (*submit.kernels)[i], submit.times[i]);
  print(lines);
}

}  // namespace reprise
