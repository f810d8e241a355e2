#include "ir/token_flow.h"

#include <algorithm>
#include <utility>

#include "base/contains.h"

namespace reprise {
namespace {

using Kind = TokenFlow::Kind;

bool any_depends(std::span<const Dim> dims, Dim symbol) {
  return std::ranges::any_of(dims, [&](Dim dim) { return depends_on(dim, symbol); });
}

bool divides(Dim divisor, Dim dim) { return dim / divisor * divisor == dim; }

bool is_indexed(Tensor x) {
  return x->primitive() >= Primitive::transpose && x->primitive() <= Primitive::pad;
}

/// Where `x` reads its operand. A gathered axis has the position 0.
Index read_at(Tensor x) { return source_index(*x, axis_variables(x->graph->symbols(), x->shape)); }

/// Whether `x`, which has no axis of tokens, reads only the last of its operand's.
bool takes_last(Tensor x, const TokenFlow& from, Dim tokens) {
  if (!x->is(Primitive::view) || x->inputs[0]->dim(from.axis) != tokens) return false;
  Index at = read_at(x);
  return std::exchange(at[from.axis], 0) == tokens - 1 && !any_depends(at, tokens);
}

/// Whether `x` takes the number of tokens, or a position among them, for a value.
bool counts_tokens(Tensor x, Dim tokens) {
  if (const auto* sizes = x->as_if<prim::Sizes>()) return any_depends(sizes->elements, tokens);
  const auto* iota = x->as_if<prim::Iota>();
  return iota != nullptr && depends_on(iota->expression, tokens);
}

/// The width of a token on `axis` of `x`, which reshapes `from`.
std::optional<Dim> reshaped_width(Tensor x, int axis, const TokenFlow& from, Dim tokens) {
  const Dim stride =
      (from.width == 0 ? 1 : from.width) * product(part(x->inputs[0]->shape, from.axis + 1));
  const Dim row = product(part(x->shape, axis + 1));
  if (!divides(row, stride) || !divides(stride / row * tokens, x->dim(axis))) return std::nullopt;
  if (from.width != 0) return stride / row;
  return stride == row ? std::optional<Dim>(0) : std::nullopt;
}

/// Whether each place on `axis` of `x` reads only the same place on `from` of its operand.
bool keeps_places(Tensor x, int axis, size_t operand, int from, Dim tokens) {
  const Tensor source = x->inputs[operand];
  if (source->dim(from) != x->dim(axis)) return false;
  if (operand == 0 && is_indexed(x)) {
    Index at = read_at(x);
    const auto* gather = x->as_if<prim::Gather>();
    return std::exchange(at[from], 0) == axis_variables(x->graph->symbols(), x->shape)[axis] &&
           !any_depends(at, tokens) && (gather == nullptr || !contains(gather->axes, from));
  }
  if (from - source->rank() != axis - x->rank()) return false;
  switch (x->primitive()) {
    case Primitive::elementwise:
    case Primitive::gather:
    case Primitive::concat:
    case Primitive::copy:
      return true;
    // These work along the last axis.
    case Primitive::dequantize:
    case Primitive::pack:
    case Primitive::reduce:
    case Primitive::softmax:
    case Primitive::normalize:
    case Primitive::matmul:
    case Primitive::scan:
    case Primitive::merge:
      return axis + 1 < x->rank();
    default:
      return false;
  }
}

std::optional<TokenFlow> along_axis(Tensor x, int axis, std::span<const TokenFlow> operands,
                                    Dim tokens) {
  TokenFlow flow{Kind::tokens, axis, x->is(Primitive::input) ? 1 : 0};
  for (size_t i = 0; i < operands.size(); ++i) {
    const TokenFlow& from = operands[i];
    if (from.kind == Kind::last) return std::nullopt;
    if (from.kind == Kind::none) {
      if (x->is(Primitive::reshape) || (i == 0 && is_indexed(x) && any_depends(read_at(x), tokens)))
        return std::nullopt;
      continue;
    }
    std::optional<Dim> width = from.width;
    if (x->is(Primitive::reshape)) {
      width = reshaped_width(x, axis, from, tokens);
    } else if (!keeps_places(x, axis, i, from.axis, tokens)) {
      return std::nullopt;
    }
    if (!width || (*width != 0 && flow.width != 0 && *width != flow.width)) return std::nullopt;
    if (*width != 0) flow.width = *width;
  }
  return flow;
}

std::optional<TokenFlow> without_axis(Tensor x, std::span<const TokenFlow> operands, Dim tokens) {
  TokenFlow flow;
  for (size_t i = 0; i < operands.size(); ++i) {
    const TokenFlow& from = operands[i];
    if (from.kind == Kind::tokens ? !takes_last(x, from, tokens)
                                  : i == 0 && is_indexed(x) && any_depends(read_at(x), tokens))
      return std::nullopt;
    if (from.kind != Kind::none) flow.kind = Kind::last;
  }
  return flow;
}

}  // namespace

bool depends_on(Dim dim, Dim symbol) {
  if (dim.is_constant()) return false;
  return std::ranges::any_of(dim.terms(), [&](const Term& term) {
    return std::ranges::any_of(term.factors, [&](const Atom* atom) {
      return dim_of(*atom) == symbol || depends_on(atom->a, symbol) || depends_on(atom->b, symbol);
    });
  });
}

std::optional<TokenFlow> token_flow(Tensor x, std::span<const TokenFlow> operands, Dim tokens) {
  if (counts_tokens(x, tokens)) return std::nullopt;
  const auto found =
      std::ranges::find_if(x->shape, [&](Dim size) { return depends_on(size, tokens); });
  if (found == x->shape.end()) return without_axis(x, operands, tokens);
  const int axis = static_cast<int>(found - x->shape.begin());
  if (any_depends(part(x->shape, axis + 1), tokens) || !divides(tokens, *found) ||
      depends_on(*found / tokens, tokens))
    return std::nullopt;
  return along_axis(x, axis, operands, tokens);
}

}  // namespace reprise
