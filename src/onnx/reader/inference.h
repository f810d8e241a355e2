// Type inference. A rule that is wrong cannot spoil a result, since lowering compares its own types
// with these.
#pragma once

#include "onnx/reader/messages.h"

namespace reprise::onnx {

struct Type {
  ValueInfoProto::Kind kind = ValueInfoProto::Kind::other;
  int64_t code = 0;
};

/// Of a value that has been given one.
Type type_of(const OnnxValue& value);
void set_type(OnnxValue& value, Type type);

/// Gives a type to all that the sorted nodes of `graph` make, and to the inputs of their bodies.
void infer_types(const Subgraph& graph, ValueTable& values);

}  // namespace reprise::onnx
