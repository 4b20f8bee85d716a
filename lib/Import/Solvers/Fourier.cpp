// The fast Fourier transform in Stockham's order. A stage is a dot with the
// matrix of a short transform, and then a product with twiddle factors:
//
//   y[k, done, j] = w^(k j) * sum over i of F[k, i] * x[done, i, j]
//
// A length with a large prime factor uses Bluestein's convolution.

#include "rp/Import/Solvers/Algorithms.h"

#include <numbers>

using namespace mlir;

namespace rp::algorithms {
namespace {

constexpr int64_t usualRadix = 32, largestPrime = 127, largestTable = 1 << 16;

/// Radices of about equal size, or none if a prime factor is too large.
Dims radicesOf(int64_t length) {
  Dims primes;
  for (int64_t prime = largestPrime; prime > 1; --prime)
    if (llvm::none_of(llvm::seq<int64_t>(2, prime),
                      [&](int64_t other) { return prime % other == 0; }))
      for (; length % prime == 0; length /= prime)
        primes.push_back(prime);
  for (size_t stages = 1; length == 1; ++stages) {
    Dims radices(stages, 1);
    bool fits = true;
    for (int64_t prime : primes) {
      int64_t &least = *llvm::min_element(radices);
      fits &= least == 1 || least * prime <= usualRadix;
      least *= prime;
    }
    llvm::sort(radices);
    if (fits)
      return radices;
  }
  return {};
}

/// e^(2 pi i k / n). The angle is folded into the first eighth of a turn, so
/// that zeros and symmetries are exact.
std::complex<double> rootOfUnity(int64_t k, int64_t n) {
  int64_t quarter = 4 * (k % n) / n, rest = 4 * (k % n) % n;
  double angle =
      std::numbers::pi / 2 *
      (static_cast<double>(std::min(rest, n - rest)) / static_cast<double>(n));
  std::complex<double> root(std::cos(angle), std::sin(angle));
  if (2 * rest > n)
    root = {root.imag(), root.real()};
  for (; quarter > 0; --quarter)
    root = {0 - root.imag(), root.real()};
  return root;
}

class Transform {
public:
  Transform(const Tensor &like, bool isInverse)
      : b(*like.steps), part(like.partType()), isInverse(isInverse) {}

  /// Transforms each row of a matrix.
  Tensor ofRows(const Tensor &x) const {
    int64_t rows = x.size(0), length = x.size(1);
    Dims radices = radicesOf(length);
    if (radices.empty())
      return convolve(x);
    Tensor y = x;
    int64_t done = rows, left = length;
    for (int64_t radix : radices) {
      {
        Steps::Guard scope = b.within("butterflies");
        y = dot(table(radix, radix, 1, radix, part), 1,
                y.reshape({done, radix, left / radix}), 1, 0);
      }
      if (left > radix) {
        Steps::Guard scope = b.within("twiddles");
        y = y * twiddles(radix, left / radix, radices.back());
      }
      done *= radix;
      left /= radix;
    }
    return y.reshape({length, rows}).permute({1, 0});
  }

private:
  /// The roots of unity of order `n`, to the powers row * column * step.
  Tensor table(int64_t rows, int64_t columns, int64_t step, int64_t n,
               Type type) const {
    SmallVector<double> parts[2];
    for (int64_t row = 0; row < rows; ++row)
      for (int64_t column = 0; column < columns; ++column) {
        std::complex<double> root = rootOfUnity(row * column * step, n);
        parts[0].push_back(root.real());
        parts[1].push_back(isInverse ? root.imag() : 0 - root.imag());
      }
    auto constant = [&](ArrayRef<double> values) {
      auto shaped = RankedTensorType::get({rows, columns}, type);
      return b.here().make<ConstantOp>(
          type.isF64()
              ? DenseElementsAttr::get(shaped, values)
              : DenseElementsAttr::get(
                    shaped, ArrayRef(llvm::to_vector_of<float>(values))));
    };
    return {b, constant(parts[0]), constant(parts[1])};
  }

  /// A large table is the product of two small ones, in f64.
  Tensor twiddles(int64_t radix, int64_t count, int64_t inner) const {
    int64_t n = radix * count;
    if (n <= largestTable)
      return table(radix, count, 1, n, part).reshape({radix, 1, count});
    for (int64_t factor = 2; factor <= largestPrime; ++factor)
      while (inner * inner < count && count / inner % factor == 0)
        inner *= factor;
    Tensor wide;
    {
      Steps::Guard exact = b.withoutSites();
      Type f64 = b.getF64Type();
      wide = table(radix, count / inner, inner, n, f64)
                 .reshape({radix, count / inner, 1});
      wide = wide * table(radix, inner, 1, n, f64).reshape({radix, 1, inner});
    }
    return narrowed(wide).reshape({radix, 1, count});
  }

  /// Converts to the working type. The conversion is a site even if it is a
  /// no-op.
  Tensor narrowed(const Tensor &wide) const {
    return wide.map(
        [&](Value x) { return b.make<ConvertOp>(typeOf(x).clone(part), x); });
  }

  /// e^(-pi i j^2 / n) for each j below n, or its conjugate.
  Tensor chirp(const Tensor &x) const {
    Tensor wide;
    {
      Steps::Guard exact = b.withoutSites();
      Tensor j = x.positions(1).convert(b.getI64Type());
      auto n = static_cast<double>(x.size(1));
      Tensor angle = ((j * j + n) % (2 * n) - n).convert(b.getF64Type()) *
                     ((isInverse ? 1 : -1) * std::numbers::pi / n);
      wide = {b, apply<CosineOp>(angle).re, apply<SineOp>(angle).re};
    }
    return narrowed(wide);
  }

  Tensor convolve(const Tensor &x) const {
    Steps::Guard scope = b.within("chirp");
    int64_t n = x.size(1);
    auto padded = static_cast<int64_t>(llvm::PowerOf2Ceil(2 * n - 1));
    if (padded / 4 * 3 >= 2 * n - 1)
      padded = padded / 4 * 3;
    Tensor weights = chirp(x), other = weights.conj();
    Tensor kernel = concatenate(
        1, {other.pad(1, padded - n + 1), other.slice(1, 1, n).reverse(1)});
    Transform forward(x, false), backward(x, true);
    // Apply the 1 / n factor to the kernel, so that no sum exceeds the result.
    Tensor spectrum = forward.ofRows(kernel) / static_cast<double>(padded);
    spectrum = spectrum * forward.ofRows((x * weights).pad(1, padded));
    return backward.ofRows(spectrum).slice(1, 0, n) * weights;
  }

  Steps &b;
  Type part;
  bool isInverse;
};

} // namespace

Tensor fourier(const Tensor &x, int64_t dim, bool isInverse) {
  int64_t length = x.size(dim);
  if (length == 1)
    return x;
  Dims order = joined(otherDims(rankOf(x.re), dim), dim), back(order);
  for (auto [place, each] : llvm::enumerate(order))
    back[each] = static_cast<int64_t>(place);
  Tensor rows = x.permute(order);
  return Transform(x, isInverse)
      .ofRows(rows.reshape({countOf(x.re) / length, length}))
      .reshape(rows.shape())
      .permute(back);
}

} // namespace rp::algorithms
