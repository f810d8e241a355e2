// DFT, STFT, windows and mel matrices. Complex numbers have a last axis of two. Every angle is a
// fraction of a turn that is reduced in integers, so a long transform is as exact as a short one.
#include <cmath>
#include <numbers>

#include "ops/compose.h"
#include "ops/table.h"

namespace reprise {
namespace {

/// Up to this length a transform is one product with a stored matrix.
constexpr int64_t kLongestDirect = 512;

Tensor modulo(Tensor x, Dim period) { return apply(ScalarOp::remainder, x, size_like(x, period)); }

/// The cosine of `steps` / `period` of a turn, plus `quarters` of one. Neither is negative.
Tensor cosine(Tensor steps, Dim period, Operand quarters = 0) {
  const Tensor quarter = size_like(steps, period);
  const Tensor phase =
      modulo(4 * modulo(steps, period) + apply(ScalarOp::multiply, quarter, quarters), 4 * period);
  const Tensor before_zero = quarter - minimum(phase, 4 * quarter - phase);
  return apply(ScalarOp::sin, {cast(before_zero, DType::f32) / cast(quarter, DType::f32) *
                               (std::numbers::pi / 2)});
}

/// The complex number at minus `steps` / `period` of a turn.
Tensor clockwise(Tensor steps, Dim period) {
  return cosine(with_last_axis(steps), period, counting(*steps->graph, steps->type, 2));
}

Tensor component(Tensor x, int which) { return slice(x, x->rank() - 1, which, 1); }

Tensor conjugate(Tensor x) {
  return x->dim(-1) == 1 ? x : x * (1 - 2 * counting(*x->graph, DType::f32, 2));
}

Tensor times(Tensor x, Tensor y) {
  if (x->dim(-1) == 1) return x * y;
  return component(x, 0) * y - component(x, 1) * conjugate(reversed(y, -1));
}

Tensor transform(Tensor x, Dim bins);

Tensor by_matrix(Tensor x, Dim bins) {
  const Dim length = x->dim(1);
  const Dim parts = x->dim(2);
  const auto axis = [&](int which, Dim count) {
    return counting(*x->graph, DType::i32, count, which, 4);
  };
  const Tensor matrix =
      cosine(axis(0, length) * axis(2, bins), length, 4 + axis(3, 2) - axis(1, parts));
  // The rounding of a loud bin would drown a faint one.
  const Tensor spectrum = x->graph->add(
      {prim::MatMul{.ieee = true},
       x->type,
       {x->dim(0), bins * 2},
       {reshape(x, {x->dim(0), length * parts}), reshape(matrix, {length * parts, bins * 2})}});
  return reshape(spectrum, {x->dim(0), bins, 2});
}

/// Cooley and Tukey's step: transforms of `first` elements, a twiddle, and those of the rest.
Tensor by_factors(Tensor x, int64_t first) {
  const Dim rows = x->dim(0);
  const Dim length = x->dim(1);
  const Dim second = length / first;
  const Tensor columns = move_axis(reshape(x, {rows, first, second, x->dim(2)}), 2, 1);
  const Tensor half = transform(reshape(columns, {rows * second, first, x->dim(2)}), first);
  const Tensor steps =
      counting(*x->graph, DType::i64, second, 0, 2) * counting(*x->graph, DType::i64, first);
  const Tensor turned = times(reshape(half, {rows, second, first, 2}), clockwise(steps, length));
  const Tensor whole =
      transform(reshape(move_axis(turned, 2, 1), {rows * first, second, 2}), second);
  return reshape(move_axis(reshape(whole, {rows, first, second, 2}), 2, 1), {rows, length, 2});
}

/// Bluestein's way for any length: a convolution with a chirp, through transforms of `padded`.
Tensor by_chirp(Tensor x, int64_t padded) {
  const Dim length = x->dim(1);
  const auto chirp = [&](Tensor i) { return clockwise(i * i, 2 * length); };
  const Tensor own = chirp(iota(*x->graph, {length}, 0));
  const Tensor i = iota(*x->graph, {1, padded}, 1);
  const Tensor filter = transform(conjugate(chirp(minimum(i, padded - i))), padded);
  const Tensor spectrum = times(transform(framed(times(x, own), 1, 0, padded), padded), filter);
  const Tensor convolved = conjugate(transform(conjugate(spectrum), padded)) / padded;
  return times(slice(convolved, 1, 0, length), own);
}

/// The first `bins` of the forward transform of each row of `x`, which is [rows, length, 1 or 2].
Tensor transform(Tensor x, Dim bins) {
  Symbols& symbols = x->graph->symbols();
  const Dim length = x->dim(1);
  if (symbols.at_most(length, kLongestDirect)) return by_matrix(x, bins);
  // Only a static length is factored: a dynamic one would need a Program for each value.
  int64_t factor =
      length.is_constant() ? std::min<int64_t>(kLongestDirect, std::sqrt(length.hint())) : 1;
  while (length.hint() % factor != 0) --factor;
  if (factor > 1) return slice(by_factors(x, factor), 1, 0, bins);
  int64_t padded = 2 * kLongestDirect;
  while (symbols.less(padded, 2 * length)) padded *= 2;
  return slice(by_chirp(x, padded), 1, 0, bins);
}

/// The forward transform as a model gets it. The first and middle bins of a real signal are real,
/// and PyTorch's export of atan2 gives a negative real the phase -pi, where PyTorch gives pi. A
/// turn by far less than a rounding error moves them to the side of the axis where both agree.
Tensor spectrum_of(Tensor x, Dim bins) {
  const Tensor exact = transform(x, bins);
  if (x->dim(-1) == 2) return exact;
  const Tensor is_imaginary = less(0, counting(*x->graph, DType::i32, 2));
  return where(is_imaginary, exact - component(exact, 0) * 0x1p-40, exact);
}

/// `x` in f32 with a last axis that is the constant 1 or 2.
Tensor as_signal(Tensor x) {
  const int64_t parts = x->graph->symbols().fix(x->dim(-1));
  require(parts == 1 || parts == 2, "the last axis must have size 1 or 2");
  return reshape(widen(x), joined(part(x->shape, 0, -1), {parts}));
}

Tensor fourier_transform(Context& c) {
  require_rank(c[0], 2);
  const int64_t given = c.version() < 20 ? c.integer("axis", 1)
                        : c.has(2)       ? c.symbols().fix(c.dim(2))
                                         : -2;
  const int axis = resolve_axis(given, c[0]->rank());
  require(axis < c[0]->rank() - 1, "the last axis holds the parts of complex numbers");
  const Tensor signal = move_axis(as_signal(c[0]), axis, -2);
  const Shape rows = part(signal->shape, 0, -2);
  const Dim size = signal->dim(-2);
  const bool inverse = c.flag("inverse");
  const bool onesided = c.flag("onesided");
  const Dim length = c.has(1) ? c.dim(1) : inverse && onesided ? 2 * (size - 1) : size;
  require(c.symbols().at_most(1, length), "the transform's length must be positive");
  require(!onesided || signal->dim(-1) == (inverse ? 2 : 1), "a one-sided transform takes ",
          inverse ? "complex" : "real", " input");

  Tensor x = framed(reshape(signal, {product(rows), size, signal->dim(-1)}), 1, 0, length);
  if (!inverse) {
    x = spectrum_of(x, onesided ? length / 2 + 1 : length);
  } else {
    if (onesided) {
      // Each bin below the middle also stands for its mirror image.
      const Tensor twice = 2 * counting(c.graph(), DType::i64, length, 0, 2);
      const Tensor middle = size_like(twice, length);
      const Tensor doubled = cast(less(0, twice) & less(twice, middle), DType::f32);
      x = where(less(middle, twice), 0, x * (1 + doubled));
    }
    x = conjugate(transform(conjugate(x), length)) / size_like(x, length);
    if (onesided) x = component(x, 0);
  }
  return move_axis(reshape(cast(x, c[0]->type), joined(rows, part(x->shape, 1))), -2, axis);
}

Tensor short_time_fourier_transform(Context& c) {
  Symbols& symbols = c.symbols();
  require_rank(c[0], 2, 3);
  const Tensor signal = as_signal(c[0]->rank() == 2 ? with_last_axis(c[0]) : c[0]);
  const Dim step = c.dim(1);
  const Dim length = c.has(2) ? c[2]->count() : c.has(3) ? c.dim(3) : signal->dim(1);
  require(!c.has(3) || symbols.equal(c.dim(3), length), "the window does not have frame_length");
  require(symbols.at_most(1, step) && symbols.at_most(1, length) &&
              symbols.at_most(length, signal->dim(1)),
          "frames of ", length.hint(), " at steps of ", step.hint(), " do not fit the signal");
  const Shape frames{signal->dim(0), (signal->dim(1) - length) / step + 1};
  const Shape shape{product(frames), length, signal->dim(2)};
  const Index at = axis_variables(symbols, shape);
  const Index frame = unflatten(at[0], frames);
  Tensor x = view(signal, shape, {frame[0], frame[1] * step + at[1], at[2]});
  if (c.has(2)) x = x * along(widen(c[2]), 0, 2);
  const Dim bins = c.flag("onesided", true) ? length / 2 + 1 : length;
  return reshape(cast(spectrum_of(x, bins), c[0]->type), joined(frames, {bins, 2}));
}

DType output_type(const Context& c) {
  return c.has("output_datatype") ? c.type("output_datatype") : DType::f32;
}

/// A sum of cosines with these coefficients, the constant first.
Lowering cosine_window(std::vector<double> coefficients) {
  return [coefficients = std::move(coefficients)](Context& c) {
    const DType type = output_type(c);
    const Dim size = c.dim(0);
    const Dim period = max(c.flag("periodic", true) ? size : size - 1, 1);
    const Tensor i = iota(c.graph(), {size}, 0);
    Tensor sum = fill(c.graph(), DType::f32, {size}, make_real(DType::f32, coefficients[0]));
    for (size_t k = 1; k < coefficients.size(); ++k)
      sum = sum + coefficients[k] * cosine(i * k, period);
    return cast(sum, type);
  };
}

Tensor mel_weight_matrix(Context& c) {
  const DType type = output_type(c);
  const auto integer = [&](size_t input) { return c.symbols().fix(c.dim(input)); };
  const auto mel = [&](size_t input) {
    const std::vector<double> hertz = c.reals(input);
    require(hertz.size() == 1, "input ", input, " must hold one value");
    return 2595 * std::log10(1 + hertz[0] / 700);
  };
  const int64_t bands = integer(0);
  const int64_t length = integer(1);
  const int64_t rate = integer(2);
  require(bands >= 0 && bands < (1 << 20) && length >= 0 && rate > 0,
          "the number of bands, the length or the sample rate is out of range");
  const int64_t bins = length / 2 + 1;
  const auto bin_of = [&](double mels) {
    const double hertz = 700 * (std::pow(10, mels / 2595) - 1);
    return std::floor(static_cast<double>(length + 1) * hertz / static_cast<double>(rate));
  };
  const double low = mel(3);
  const double high = mel(4);
  for (const double edge : {bin_of(low), bin_of(high)})
    require(edge >= 0 && edge < static_cast<double>(bins), "an edge lies outside the spectrum");
  std::vector<Scalar> corners(bands + 2);
  const double step = (high - low) / static_cast<double>(corners.size());
  for (size_t i = 0; i < corners.size(); ++i)
    corners[i].real = bin_of(low + step * static_cast<double>(i));

  const Tensor all = constant(c.graph(), weight_of(DType::f32, {bands + 2}, corners));
  const Tensor peak = slice(all, 0, 1, bands);
  const Tensor bin = counting(c.graph(), DType::f32, bins, 0, 2);
  const Tensor foot = where(less(bin, peak), slice(all, 0, 0, bands), slice(all, 0, 2, bands));
  return cast(maximum(1 - abs(bin - peak) / maximum(abs(foot - peak), 1), 0), type);
}

}  // namespace

void add_signal_operators(OperatorTable& table) {
  table.add("DFT", 17, fourier_transform).reads("axis").flags("inverse onesided");
  table.add("STFT", 17, short_time_fourier_transform).flags("onesided");
  table.add("HannWindow", 17, cosine_window({0.5, -0.5}))
      .reads("output_datatype")
      .flags("periodic");
  table.add("HammingWindow", 17, cosine_window({25.0 / 46, -21.0 / 46}))
      .reads("output_datatype")
      .flags("periodic");
  table.add("BlackmanWindow", 17, cosine_window({0.42, -0.5, 0.08}))
      .reads("output_datatype")
      .flags("periodic");
  table.add("MelWeightMatrix", 17, mel_weight_matrix).reads("output_datatype");
}

}  // namespace reprise
