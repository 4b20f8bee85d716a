// A histogram of a site's values, whose size does not grow with their number.

#include "Histogram.h"

#include <bit>
#include <cfloat>
#include <map>

using namespace mlir;

namespace rp {

template <typename Real>
void Histogram::addAll(ArrayRef<Real> values) {
  Real low = 0, high = 0;
  for (Real value : values) {
    if (!std::isfinite(value))
      continue;
    low = std::min(low, value);
    high = std::max(high, value);
    uint32_t bin = std::bit_cast<uint32_t>(static_cast<float>(
                       std::clamp<Real>(value, -FLT_MAX, FLT_MAX))) >>
                   droppedBits;
    std::vector<int64_t> &page = pages[bin >> binBits];
    if (page.empty())
      page.resize(1 << binBits);
    ++page[bin % (1 << binBits)];
  }
  least = std::min<double>(least, low);
  greatest = std::max<double>(greatest, high);
}

void Histogram::add(const ArrayView &values) {
  if (values.partType().isF32())
    addAll(
        ArrayRef(reinterpret_cast<const float *>(values.data), values.size()));
  else
    addAll(
        ArrayRef(reinterpret_cast<const double *>(values.data), values.size()));
}

std::vector<Histogram::Bin> Histogram::bins(bool ofMagnitudes) const {
  std::map<std::pair<double, double>, int64_t> counts;
  for (auto [number, page] : llvm::enumerate(pages))
    for (auto [place, count] : llvm::enumerate(page)) {
      if (count == 0)
        continue;
      auto first =
          static_cast<uint32_t>((number << binBits | place) << droppedBits);
      double inner = std::bit_cast<float>(first),
             outer = std::clamp<double>(
                 std::bit_cast<float>(first | ((1 << droppedBits) - 1)), least,
                 greatest);
      // Zeros are common, and must stay zeros.
      if (inner == 0)
        outer = 0;
      counts[ofMagnitudes ? std::pair(std::abs(inner), std::abs(outer))
                          : std::pair(std::min(inner, outer),
                                      std::max(inner, outer))] += count;
    }
  std::vector<Bin> found;
  found.reserve(counts.size());
  for (auto [edges, count] : counts)
    found.push_back({edges.first, edges.second, count});
  return found;
}

double Histogram::quantile(double share, bool ofMagnitudes) const {
  std::vector<Bin> all = bins(ofMagnitudes);
  int64_t total = 0;
  for (const Bin &bin : all)
    total += bin.count;
  // A bin's values are assumed to be evenly spread, up to its edge that is
  // further from zero.
  auto valueAt = [&](int64_t rank) {
    for (const Bin &bin : all) {
      if (rank < bin.count)
        return std::lerp(bin.low, bin.high,
                         static_cast<double>(rank + (bin.low >= 0)) /
                             static_cast<double>(bin.count));
      rank -= bin.count;
    }
    return all.back().high;
  };
  double position = share * static_cast<double>(total - 1);
  auto rank = static_cast<int64_t>(position);
  return std::lerp(valueAt(rank), valueAt(rank + 1),
                   position - static_cast<double>(rank));
}

} // namespace rp
