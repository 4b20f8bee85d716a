// Symbolic positions within tensors.

#include "rp/Codegen/Evaluation/Index.h"

#include <numeric>

using namespace mlir;

namespace rp {

Index Index::variable(Num value, int64_t most) {
  if (std::optional<int64_t> known = value.constant())
    return *known;
  Index index;
  if (most > 0)
    index.terms.push_back({value, 1, most});
  return index;
}

Index Index::lanes(int64_t count) {
  Index index;
  index.laneStride = count > 1;
  index.strided = count;
  return index;
}

Index Index::operator+(const Index &other) const {
  Index sum = *this;
  sum.offset += other.offset;
  sum.laneStride += other.laneStride;
  sum.strided = sum.laneStride ? std::max(strided, other.strided) : 1;
  for (const Term &term : other.terms) {
    Term *same = llvm::find_if(sum.terms, [&](const Term &mine) {
      return mine.variable.value() == term.variable.value();
    });
    if (same == sum.terms.end())
      sum.terms.push_back(term);
    else if (same->scale == -term.scale)
      sum.terms.erase(same);
    else
      same->scale += term.scale;
  }
  return sum;
}

Index Index::operator*(int64_t factor) const {
  if (factor == 0)
    return {};
  Index scaled = *this;
  scaled.offset *= factor;
  scaled.laneStride *= factor;
  for (Term &term : scaled.terms)
    term.scale *= factor;
  return scaled;
}

bool Index::operator==(const Index &other) const {
  Index difference = *this - other;
  return strided == other.strided && difference.offset == 0 &&
         difference.laneStride == 0 && difference.terms.empty();
}

int64_t Index::lowest() const {
  int64_t low = offset + std::min<int64_t>(laneStride * (strided - 1), 0);
  for (const Term &term : terms)
    low += std::min<int64_t>(term.scale * term.most, 0);
  return low;
}

int64_t Index::highest() const { return -(*this * -1).lowest(); }

int64_t Index::laneCount() const {
  int64_t count = strided;
  for (const Term &term : terms)
    count = std::max(count, term.variable.lanes());
  return count;
}

std::optional<int64_t> Index::stride() const {
  if (llvm::any_of(terms,
                   [](const Term &term) { return term.variable.isVector(); }))
    return std::nullopt;
  return laneStride;
}

Index Index::first() const { return *this - lanes(strided) * laneStride; }

std::pair<Index, Index> Index::divide(Emitter &b, int64_t divisor) const {
  // Multiples of the divisor go straight to the quotient.
  Index quotient, rest(offset);
  for (Term term : terms) {
    bool divides = term.scale % divisor == 0;
    term.scale /= divides ? divisor : 1;
    (divides ? quotient : rest).terms.push_back(term);
  }
  if (laneStride % divisor == 0)
    quotient += lanes(strided) * (laneStride / divisor);
  else
    rest += lanes(strided) * laneStride;
  int64_t whole = llvm::divideFloorSigned(rest.lowest(), divisor);
  quotient += whole;
  rest += -whole * divisor;
  if (rest.highest() < divisor)
    return {quotient, rest};

  // If the lanes stay within an aligned unit, they all have one quotient.
  Index coarse, fine = rest;
  int64_t unit = divisor;
  for (const Term &term : rest.terms)
    if (!term.variable.isVector()) {
      coarse.terms.push_back(term);
      unit = std::gcd(unit, term.scale);
    }
  coarse.offset = llvm::divideFloorSigned(rest.offset, unit) * unit;
  fine = rest - coarse;
  if (!fine.isWithin(unit)) {
    coarse = rest;
    fine = 0;
    unit = 1;
  }
  coarse.offset /= unit;
  for (Term &term : coarse.terms)
    term.scale /= unit;
  Num units = coarse.emit(b);
  int64_t perStep = divisor / unit;
  return {quotient + variable(units / perStep, coarse.highest() / perStep),
          variable(units % perStep, perStep - 1) * unit + fine};
}

Num Index::emit(Emitter &b) const {
  unsigned width =
      !isUniform() && llvm::isInt<32>(lowest()) && llvm::isInt<32>(highest())
          ? 32
          : 64;
  Num scalars, vectors;
  auto add = [](Num &sum, Num term) { sum = sum ? sum + term : term; };
  for (const Term &term : terms) {
    Num value = term.variable.resize(term.variable.isVector() ? width : 64);
    add(value.isVector() ? vectors : scalars,
        term.scale == 1 ? value : value * term.scale);
  }
  if (offset || !scalars)
    add(scalars, b.integer(offset));
  if (laneStride)
    add(vectors, b.iota(strided, width) * laneStride);
  return vectors ? vectors + scalars.resize(width) : scalars;
}

Coordinates asCoordinates(ArrayRef<Num> counters, ArrayRef<int64_t> shape) {
  Coordinates coordinates;
  for (auto [counter, size] : llvm::zip_equal(counters, shape))
    coordinates.push_back(Index::variable(counter, size - 1));
  return coordinates;
}

Coordinates delinearize(Emitter &b, Index position, ArrayRef<int64_t> shape) {
  Coordinates coordinates(shape.size());
  for (int64_t dim = std::ssize(shape) - 1; dim >= 0; --dim) {
    if (product(shape.take_front(dim)) == 1) {
      coordinates[dim] = shape[dim] == 1 ? 0 : position;
      break;
    }
    std::tie(position, coordinates[dim]) = position.divide(b, shape[dim]);
  }
  return coordinates;
}

Index linearize(ArrayRef<Index> coordinates, ArrayRef<int64_t> shape) {
  Index position;
  for (auto [coordinate, size] : llvm::zip_equal(coordinates, shape))
    position = position * size + coordinate;
  return position;
}

Strided::Strided(ArrayRef<int64_t> shape, ArrayRef<int64_t> strides) {
  for (auto [size, stride] :
       llvm::zip_equal(llvm::reverse(shape), llvm::reverse(strides))) {
    if (size == 1)
      continue;
    if (!runs.empty() && runs.back().first * runs.back().second == stride)
      runs.back().first *= size;
    else
      runs.emplace_back(size, stride);
  }
}

Index Strided::at(Emitter &b, Index position) const {
  Index place;
  for (auto [i, run] : llvm::enumerate(runs)) {
    Index coordinate = position;
    if (i + 1 < runs.size())
      std::tie(position, coordinate) = position.divide(b, run.first);
    place += coordinate * run.second;
  }
  return place;
}

} // namespace rp
