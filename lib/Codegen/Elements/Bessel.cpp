// The modified Bessel functions, in f64. Small arguments use the power series,
// whose terms are all positive, and large ones use Hankel's expansion.

#include "Functions.h"

#include <numbers>

using namespace mlir;

namespace rp {

Num scaledBessel(int order, Num x) {
  // The smallest term of Hankel's expansion is about e^-2x.
  bool isWide = x.width() == 64;
  double split = isWide ? 20 : 10;
  SmallVector<double> series{1}, hankel{1};
  for (int k = 1; k < (isWide ? 38 : 21); ++k)
    series.push_back(series.back() / (k * (k + order)));
  for (int k = 1; k < (isWide ? 28 : 16); ++k)
    hankel.push_back(hankel.back() * ((2 * k - 1) * (2 * k - 1) - 4 * order) /
                     (8 * k));

  Num a = abs(toFloat(x, 64)), half = a * 0.5;
  Num near = polynomial(half * half, series);
  near = near * exp(-a) * (order ? half : a.like(1));
  Num y = except(near, a > split, [&] {
    Num sum = polynomial(1 / a, hankel);
    return sum * (std::numbers::inv_sqrtpi / std::numbers::sqrt2) / sqrt(a);
  });
  y = toFloat(y, x.width());
  return order ? copySign(y, x) : y;
}

} // namespace rp
