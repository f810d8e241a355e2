// What the runtime needs of a GPU API. Every call is safe from any thread, failures are Errors,
// and work runs in the order in which it was given.
//
// Four calls wait: `map`, `finish`, reading times and the first use of a pipeline. A device that
// cannot block gives a Signal for each, after which the call returns at once. One that can gives
// null.
#pragma once

#include <array>
#include <memory>
#include <span>
#include <string>
#include <variant>
#include <vector>

#include "base/capabilities.h"
#include "base/clock.h"
#include "base/error.h"
#include "base/task.h"
#include "device/health.h"
#include "shader/module.h"

namespace reprise {

/// A base for objects that have an identity, and so are not copied.
class Resource {
 public:
  Resource() = default;
  Resource(const Resource&) = delete;
  Resource& operator=(const Resource&) = delete;
  virtual ~Resource() = default;
};

/// It may be dropped while submitted work still uses it.
class Buffer : public Resource {
 public:
  /// A weight is storage that is written once, before any other use: by one `write`, unless the
  /// device `takes_pieces`.
  enum class Usage : uint8_t { storage, weight, parameters, readback };

  explicit Buffer(int64_t size);
  ~Buffer() override;
  int64_t size() const { return size_; }
  /// Greater for a buffer that was made later.
  int64_t serial() const { return serial_; }

  // For readback buffers, from one thread at a time.
  /// Waits for the submitted work that writes this buffer, holding no lock. The bytes stay valid
  /// until `unmap`, which also gives up bytes that were never mapped. It must come before the
  /// next submit that uses the buffer.
  virtual std::span<const std::byte> map() = 0;
  virtual void unmap() = 0;
  virtual SignalPtr request_map() { return nullptr; }
  /// Copies some of the bytes of `map`. A browser's buffer can only be read so.
  virtual void read(int64_t offset, std::span<std::byte> data);

 private:
  int64_t size_;
  int64_t serial_;
};
using BufferPtr = std::shared_ptr<Buffer>;

struct BufferRange {
  BufferPtr buffer;
  int64_t offset = 0;
  int64_t size = 0;
  bool operator==(const BufferRange&) const = default;
};

class Pipeline : public Resource {
 public:
  virtual SignalPtr compiled() const { return nullptr; }
};
using PipelinePtr = std::shared_ptr<Pipeline>;

/// A pipeline with its buffers. It keeps both alive.
class Bindings : public Resource {};

struct DispatchCommand {
  std::shared_ptr<Bindings> bindings;
  int64_t groups;
  std::string label;  ///< for a debugger; may be empty
};

/// Workgroups along three axes.
using Grid = std::array<uint32_t, 3>;
/// More `groups` than one axis takes are folded into rows, which may hold a few too many.
Grid grid_of(int64_t groups, const Limits& limits);

/// Between different buffers. Offsets and sizes are multiples of 4.
struct CopyCommand {
  BufferRange from;
  BufferPtr to;
  int64_t offset;
};

struct ClearCommand {
  BufferRange range;
};

using Command = std::variant<DispatchCommand, CopyCommand, ClearCommand>;

/// When the dispatches of one submit ran. A completion callback of the device supplies it.
class PendingTimes : public Resource {
 public:
  /// Sleeps until the work is done, and is called once. There is an interval for each dispatch, on
  /// the host's clock; they do not overlap.
  virtual std::vector<Interval> read() = 0;
  virtual SignalPtr arrived() const { return nullptr; }
};

/// Commands that can be submitted any number of times, from one thread at a time.
class Recording : public Resource {
 public:
  virtual void submit() = 0;
  /// Submits the same work with timestamps, and does not wait. If it fails, nothing was submitted.
  virtual std::unique_ptr<PendingTimes> submit_timed() {
    fail(Fault::unsupported, "the device has no timestamps");
  }
  /// Does the host's work for another submit like the last, while the device is busy with that.
  virtual void prepare() = 0;
};

/// What a device shows a GPU debugger. It is fixed when the device opens, and each includes the
/// one before.
enum class Debugging : uint8_t { none, labels, renderdoc };

/// A hidden window. A debugger takes each present for the end of a frame.
class Presenter : public Resource {
 public:
  virtual void present() = 0;
};

class Device : public Resource {
 public:
  virtual const Capabilities& capabilities() const = 0;
  virtual shader::Printer printer() const = 0;
  /// For readers, if `printer` gives no text.
  virtual shader::Printer listing_printer() const { return nullptr; }

  /// `size` is a multiple of `kBufferGranule`.
  virtual BufferPtr create_buffer(int64_t size, Buffer::Usage usage, const std::string& label) = 0;
  /// Kernels keep their own indices in range. With `checked`, the driver checks them as well.
  virtual PipelinePtr create_pipeline(const shader::Source& source, bool checked) = 0;
  /// Keeps new pipelines for later processes, where the API can. Only the `last` call has to.
  virtual void save_pipelines(bool /*last*/) {}
  /// `ranges` are the parameters, if the source has any, then its bindings.
  virtual std::shared_ptr<Bindings> bind(const PipelinePtr& pipeline,
                                         std::vector<BufferRange> ranges) = 0;
  virtual std::unique_ptr<Recording> record(std::vector<Command> commands) = 0;

  /// Takes a copy of `data`. The offset is a multiple of 4, and a partial last word is filled with
  /// zeros.
  virtual void write(Buffer& buffer, int64_t offset, std::span<const std::byte> data) = 0;
  /// Whether several threads may each write a part of a weight.
  virtual bool takes_pieces() const { return false; }
  /// Waits for all the work given so far.
  virtual void finish() = 0;
  virtual SignalPtr request_finish() { return nullptr; }
  virtual bool may_block() const { return true; }

  virtual Debugging debugging() const { return Debugging::none; }
  /// What RenderDoc knows the device by, or null if the API does not tell.
  virtual void* debugger_key() const { return nullptr; }
  virtual std::unique_ptr<Presenter> make_presenter() {
    fail(Fault::unsupported, "this backend cannot present");
  }

  virtual Health& health() const = 0;
  /// Fails if the device can no longer be used.
  void check() const { health().check(); }
  bool is_lost() const { return health().is_lost(); }
  /// From now on, behaves as a device that the driver has lost.
  void lose(const std::string& reason) {
    // The driver is still running what was submitted, and nothing could wait for it afterwards.
    if (!is_lost()) finish();
    health().lose(reason);
  }
};

}  // namespace reprise
