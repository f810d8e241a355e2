#include "runtime/replay.h"

#include <array>

#include "base/counters.h"

namespace reprise {

Replay::Replay(Device& device, const Commands& commands, const Layout& layout,
               std::span<const Submit> submits)
    : device_(device) {
  for (const Submit& submit : submits) {
    std::vector<Command> own;
    if (&submit == &submits.front()) own = commands.before;
    for (size_t i = submit.begin; i < submit.end; ++i) {
      DispatchCommand command = commands.dispatches[i];
      if (submit.slices.count > 0 && !layout.dispatches[i].dispatch->rounds)
        command.groups = submit.slices.length;
      own.emplace_back(std::move(command));
    }
    if (&submit == &submits.back())
      own.insert(own.end(), commands.after.begin(), commands.after.end());
    std::unique_ptr<Recording> recording = own.empty() ? nullptr : device.record(own);
    pieces_.push_back({std::move(own), std::move(recording)});
  }
}

Task Replay::submit_once(size_t number, const Occasion& occasion) {
  const Piece& piece = pieces_[number];
  const Submit& submit = occasion.submits[number];
  if (occasion.trace == nullptr || submit.begin == submit.end) {
    piece.recording->submit();
  } else {
    occasion.trace->tracer.submit(*piece.recording, piece.commands, *occasion.trace,
                                  occasion.kernels[number], replayed_);
  }
  counters().dispatches += submit.end - submit.begin;
  co_await occasion.clock.advance(submit.seconds);
}

Task Replay::submit_slices(size_t number, const Occasion& occasion) {
  // An estimate may be this many times too short.
  constexpr double kDoubt = 16;
  const Submit& submit = occasion.submits[number];
  const Layout& layout = occasion.layout;
  const auto& [step, dispatch, groups] = layout.dispatches[submit.begin];
  const int64_t word =
      layout.parameter_offsets[dispatch->parameters] / 4 + dispatch->slice_parameter;
  const auto set = [&](std::span<const uint32_t> bounds) {
    device_.write(*occasion.parameters, word * 4, std::as_bytes(bounds));
  };

  const auto [first, length, count] = submit.slices;
  std::optional<Forecast> forecast;
  if (!dispatch->cost.may_skip &&
      occasion.clock.would_pass(submit.seconds * static_cast<double>(count) * kDoubt)) {
    forecast.emplace(
        occasion.clock, count, 1,
        cat("node '", step->nodes.empty() ? "" : step->nodes[0], "' (", step->op, ')'));
  }
  for (int64_t begin = first; begin < first + length * count; begin += length) {
    set(std::array{static_cast<uint32_t>(begin), static_cast<uint32_t>(begin + length)});
    co_await submit_once(number, occasion);
    if (forecast) co_await forecast->count();
  }
  // Other dispatches may have the same block.
  set(std::span(layout.parameters).subspan(word, 2));
}

Task Replay::submit(const Occasion& occasion) {
  for (size_t number = 0; number < pieces_.size(); ++number) {
    if (occasion.submits[number].slices.count > 0) {
      co_await submit_slices(number, occasion);
    } else if (pieces_[number].recording) {
      co_await submit_once(number, occasion);
    }
  }
  replayed_ = true;
}

void Replay::prepare() {
  if (pieces_[0].recording) pieces_[0].recording->prepare();
}

}  // namespace reprise
