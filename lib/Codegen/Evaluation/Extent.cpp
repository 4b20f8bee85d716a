// Counts and distances that may depend on symbolic sizes.

#include "rp/Codegen/Evaluation/Extent.h"

#include <numeric>

using namespace mlir;

namespace rp {

Extent Extent::of(ArrayRef<int64_t> standIns, int64_t number) {
  Part part{1, number};
  for (int64_t standIn : standIns)
    for (; standIn && number && part.factor % standIn == 0;
         part.factor /= standIn)
      part.symbols *= standIn;
  Extent extent;
  extent.add(part);
  return extent;
}

void Extent::add(Part part) {
  if (part.symbols == 1 || part.factor == 0) {
    fixed += part.factor;
    return;
  }
  Part *place = llvm::partition_point(
      parts, [&](const Part &own) { return own.symbols < part.symbols; });
  if (place == parts.end() || place->symbols != part.symbols)
    parts.insert(place, part);
  else if (place->factor == -part.factor)
    parts.erase(place);
  else
    place->factor += part.factor;
}

SmallVector<Extent::Part, 4> Extent::allParts() const {
  SmallVector<Part, 4> all;
  if (fixed)
    all.push_back({1, fixed});
  llvm::append_range(all, parts);
  return all;
}

Extent Extent::operator+(const Extent &other) const {
  Extent sum = *this;
  sum.fixed += other.fixed;
  for (Part part : other.parts)
    sum.add(part);
  return sum;
}

Extent Extent::operator*(const Extent &other) const {
  if (parts.empty() && other.parts.empty())
    return fixed * other.fixed;
  Extent product;
  for (Part x : allParts())
    for (Part y : other.allParts())
      product.add({x.symbols * y.symbols, x.factor * y.factor});
  return product;
}

bool Extent::isAtLeast(const Extent &other) const {
  if (parts.empty() && other.parts.empty())
    return fixed >= other.fixed;
  // A product of sizes is at least as large as any of its factors. So each
  // negative term must be paid for by positive ones that it divides.
  SmallVector<Part, 4> all = (*this - other).allParts();
  for (Part &debt : llvm::reverse(all)) {
    for (Part &credit : all)
      if (debt.factor < 0 && credit.factor > 0 &&
          credit.symbols % debt.symbols == 0) {
        int64_t paid = std::min(-debt.factor, credit.factor);
        debt.factor += paid;
        credit.factor -= paid;
      }
    if (debt.factor < 0)
      return false;
  }
  return true;
}

Extent Extent::negativePart() const {
  Extent negative = std::min<int64_t>(fixed, 0);
  for (Part part : parts)
    if (part.factor < 0)
      negative.parts.push_back(part);
  return negative;
}

Extent Extent::wholeTimes(const Extent &divisor) const {
  if (parts.empty() && divisor.parts.empty())
    return fixed % divisor.fixed == 0 ? fixed / divisor.fixed : 0;
  Part by = divisor.allParts().front();
  Extent quotient;
  for (Part part : allParts())
    if (part.symbols % by.symbols == 0 && part.factor % by.factor == 0)
      quotient.add({part.symbols / by.symbols, part.factor / by.factor});
  return quotient;
}

Extent Extent::divideDown(const Extent &divisor) const {
  Part by = divisor.allParts().front();
  Extent quotient;
  for (Part part : allParts()) {
    int64_t common = std::gcd(part.symbols, by.symbols);
    if (common == by.symbols || part.factor < 0)
      quotient.add({part.symbols / common,
                    llvm::divideFloorSigned(part.factor, by.factor)});
  }
  return quotient;
}

Extent Extent::commonFactor(const Extent &divisor) const {
  Part common = divisor.allParts().front();
  for (Part part : allParts())
    common = {std::gcd(common.symbols, part.symbols),
              std::gcd(common.factor, part.factor)};
  Extent factor;
  factor.add(common);
  return factor;
}

int64_t Extent::staticFactor() const {
  int64_t factor = std::abs(fixed);
  for (Part part : parts)
    factor = std::gcd(factor, part.factor);
  return factor;
}

int64_t Extent::asNumber() const {
  int64_t number = fixed;
  for (Part part : parts)
    number += part.symbols * part.factor;
  return number;
}

Dims Extent::terms() const {
  Dims numbers;
  for (Part part : allParts())
    numbers.push_back(part.symbols * part.factor);
  return numbers;
}

Num Extent::emit(Emitter &b) const {
  Num sum = b.integer(fixed);
  for (Part part : parts)
    sum = sum + b.size(part.symbols) * part.factor;
  return sum;
}

} // namespace rp
