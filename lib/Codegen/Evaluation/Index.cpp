// Symbolic positions within tensors.

#include "rp/Codegen/Evaluation/Index.h"

using namespace mlir;

namespace rp {

Index Index::variable(Num value, const Extent &most) {
  if (std::optional<int64_t> known = value.constant())
    return *known;
  Index index;
  if (most.constant().value_or(1) > 0)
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
  sum.offset = offset + other.offset;
  sum.laneStride = laneStride + other.laneStride;
  sum.strided = sum.laneStride != 0 ? std::max(strided, other.strided) : 1;
  for (const Term &term : other.terms) {
    Term *same = llvm::find_if(sum.terms, [&](const Term &mine) {
      return mine.variable.value() == term.variable.value();
    });
    if (same == sum.terms.end())
      sum.terms.push_back(term);
    else if (same->scale == -term.scale)
      sum.terms.erase(same);
    else
      same->scale = same->scale + term.scale;
  }
  return sum;
}

Index Index::operator*(const Extent &factor) const {
  if (factor == 0)
    return {};
  Index scaled = *this;
  scaled.offset = offset * factor;
  scaled.laneStride = laneStride * factor;
  for (Term &term : scaled.terms)
    term.scale = term.scale * factor;
  return scaled;
}

bool Index::operator==(const Index &other) const {
  if (strided != other.strided || offset != other.offset ||
      laneStride != other.laneStride)
    return false;
  return (*this - other).terms.empty();
}

Extent Index::lowest() const {
  Extent low = offset;
  auto reach = [&](const Extent &scale, const Extent &most) {
    if (!scale.isAtLeast(0))
      low = low + scale.negativePart() * most;
  };
  reach(laneStride, strided - 1);
  for (const Term &term : terms)
    reach(term.scale, term.most);
  return low;
}

Extent Index::highest() const { return -(*this * -1).lowest(); }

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
  return laneStride.constant();
}

Index Index::first() const { return *this - lanes(strided) * laneStride; }

std::pair<Index, Extent> Index::findCoarsePart(const Extent &divisor) const {
  Index coarse;
  llvm::copy_if(terms, std::back_inserter(coarse.terms),
                [](const Term &term) { return !term.variable.isVector(); });
  for (;;) {
    Extent unit = divisor;
    for (const Term &term : coarse.terms)
      unit = term.scale.commonFactor(unit);
    coarse.offset = offset.divideDown(unit) * unit;
    if ((*this - coarse).isWithin(unit))
      return {coarse, unit};
    if (coarse.terms.size() <= 1)
      return {*this, 1};
    // The term with the shortest steps may run along a row, with the lanes.
    coarse.terms.erase(
        llvm::min_element(coarse.terms, [](const Term &x, const Term &y) {
          return std::abs(x.scale.asNumber()) < std::abs(y.scale.asNumber());
        }));
  }
}

std::pair<Index, Index> Index::divide(Emitter &b, const Extent &divisor) const {
  // Multiples of the divisor go straight to the quotient.
  Index quotient, rest(offset);
  for (Term term : terms) {
    bool divides = term.scale.isMultipleOf(divisor);
    if (divides)
      term.scale = term.scale.wholeTimes(divisor);
    (divides ? quotient : rest).terms.push_back(term);
  }
  if (laneStride.isMultipleOf(divisor))
    quotient += lanes(strided) * laneStride.wholeTimes(divisor);
  else
    rest += lanes(strided) * laneStride;
  Extent whole = rest.lowest().divideDown(divisor);
  quotient += whole;
  rest += -whole * divisor;
  if (divisor.isAtLeast(rest.highest() + 1))
    return {quotient, rest};

  auto [coarse, unit] = rest.findCoarsePart(divisor);
  Index fine = rest - coarse;
  coarse.offset = coarse.offset.wholeTimes(unit);
  for (Term &term : coarse.terms)
    term.scale = term.scale.wholeTimes(unit);
  Extent perStep = divisor.wholeTimes(unit),
         steps = -(-coarse.highest() - 1).divideDown(perStep);
  Num units = coarse.emit(b);
  if (!perStep.constant())
    units = units.resize(64);
  Num step = perStep.emit(b).resize(units.width());
  return {quotient + variable(units / step, steps - 1),
          variable(units % step, perStep - 1) * unit + fine};
}

Num Index::emit(Emitter &b) const {
  auto isShort = [](const Extent &bound) {
    return llvm::isInt<32>(bound.constant().value_or(INT64_MAX));
  };
  unsigned width =
      !isUniform() && isShort(lowest()) && isShort(highest()) ? 32 : 64;
  Num scalars, vectors;
  auto add = [&](Num value, const Extent &scale) {
    if (scale != 1)
      value = value * scale.emit(b).resize(value.width());
    Num &sum = value.isVector() ? vectors : scalars;
    sum = sum ? sum + value : value;
  };
  for (const Term &term : terms)
    add(term.variable.resize(term.variable.isVector() ? width : 64),
        term.scale);
  if (offset != 0 || !scalars)
    add(offset.emit(b), 1);
  if (laneStride != 0)
    add(b.iota(strided, width), laneStride);
  return vectors ? vectors + scalars.resize(width) : scalars;
}

Coordinates asCoordinates(ArrayRef<Num> counters, ArrayRef<int64_t> shape) {
  Coordinates coordinates;
  for (auto [counter, size] : llvm::zip_equal(counters, shape))
    coordinates.push_back(Index::below(counter, size));
  return coordinates;
}

Coordinates delinearize(Emitter &b, Index position, ArrayRef<int64_t> shape) {
  Coordinates coordinates(shape.size());
  for (int64_t dim = std::ssize(shape) - 1; dim >= 0; --dim) {
    if (product(shape.take_front(dim)) == 1) {
      coordinates[dim] = shape[dim] == 1 ? 0 : position;
      break;
    }
    std::tie(position, coordinates[dim]) =
        position.divide(b, Extent::of(b, shape[dim]));
  }
  return coordinates;
}

Index linearize(Emitter &b, ArrayRef<Index> coordinates,
                ArrayRef<int64_t> shape) {
  Index position;
  for (auto [coordinate, size] : llvm::zip_equal(coordinates, shape))
    position = position * Extent::of(b, size) + coordinate;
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
      std::tie(position, coordinate) =
          position.divide(b, Extent::of(b, run.first));
    place += coordinate * Extent::of(b, run.second);
  }
  return place;
}

} // namespace rp
