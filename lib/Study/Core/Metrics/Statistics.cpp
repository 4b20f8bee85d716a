// Statistics of whole arrays. They are computed on all threads, and do not
// depend on the number of threads.

#include "Statistics.h"

#include "rp/Runtime/Cpu/Threads.h"

#include <mutex>

#include <bit>
#include <cfloat>

using namespace mlir;

namespace rp {
namespace {

/// A chunk fits in the L1 cache. A block of chunks is one task for a thread.
constexpr int64_t blockSize = 64 * chunkSize;
using Chunk = std::array<double, chunkSize>;

/// Compilers do not vectorize a floating-point maximum, so the code uses
/// explicit vectors.
using Lanes = double __attribute__((ext_vector_type(laneCount)));

/// Calls `visit(x, y)` for each pair of vectors. The chunks must be padded with
/// zeros.
template <typename Visitor>
void forEachVector(const Chunk &xs, const Chunk &ys, int64_t count,
                   Visitor visit) {
  for (int64_t i = 0; i < count; i += laneCount) {
    Lanes x, y;
    std::memcpy(&x, &xs[i], sizeof(x));
    std::memcpy(&y, &ys[i], sizeof(y));
    visit(x, y);
  }
}

double sumOf(const Lanes &x) { return (x[0] + x[1]) + (x[2] + x[3]); }

/// Reads the real numbers of a float array, at any address, as doubles.
class Reader {
public:
  explicit Reader(const ArrayView &array)
      : count(array.size() * array.partsPerElement()), array(array),
        width(bytesOf(array.partType())) {
    if (width > 2 || count <= (1 << 8 * width))
      return;
    for (uint32_t bits = 0; bits < 1U << 8 * width; ++bits)
      table.push_back(
          ArrayView{array.type, reinterpret_cast<char *>(&bits)}.valueAt(0));
  }

  void read(int64_t first, int64_t size, Chunk &into) const {
    if (width == 8)
      return map<double>(first, size, into, std::identity());
    if (width == 4)
      return map<float>(first, size, into, std::identity());
    auto lookUp = [&](size_t bits) { return table[bits]; };
    if (!table.empty())
      return width == 2 ? map<uint16_t>(first, size, into, lookUp)
                        : map<uint8_t>(first, size, into, lookUp);
    for (int64_t i = 0; i < size; ++i)
      into[i] = array.valueAt(first + i);
  }

  int64_t count;

private:
  template <typename Stored, typename Decode>
  void map(int64_t first, int64_t size, Chunk &into, Decode decode) const {
    const char *data = array.data + first * sizeof(Stored);
    for (int64_t i = 0; i < size; ++i) {
      Stored stored;
      std::memcpy(&stored, data + i * sizeof(Stored), sizeof(Stored));
      into[i] = decode(stored);
    }
  }

  ArrayView array;
  int64_t width;
  std::vector<double> table;
};

/// Adds up, in order, what `visit(x, y, size, first)` gives for each chunk.
template <typename Result, typename Visitor>
Result sumOverChunks(const ArrayView &first, const ArrayView &second,
                     Visitor visit, Result total = {}) {
  Reader xs(first), ys(second);
  std::vector<Result> blocks(llvm::divideCeil(xs.count, blockSize));
  runTasks(std::ssize(blocks), [&](int64_t block) {
    Chunk x, y;
    int64_t end = std::min(xs.count, (block + 1) * blockSize);
    for (int64_t start = block * blockSize; start < end; start += chunkSize) {
      int64_t size = std::min(chunkSize, end - start);
      xs.read(start, size, x);
      ys.read(start, size, y);
      for (int64_t i = size; i % laneCount != 0; ++i)
        x[i] = y[i] = 0;
      blocks[block].add(visit(x, y, size, start));
    }
  });
  for (const Result &block : blocks)
    total.add(block);
  return total;
}

bool areSame(double x, double y) {
  return x == y || (std::isnan(x) && std::isnan(y));
}

/// Sums in `long double`, whose range holds the square of any f64.
Distance carefulDistance(const Chunk &got, const Chunk &exact, int64_t count) {
  Distance found;
  long double differenceSquares = 0, referenceSquares = 0;
  for (int64_t i = 0; i < count; ++i) {
    found.nonFinite += !std::isfinite(got[i]);
    if (!std::isfinite(got[i]) && areSame(got[i], exact[i]))
      continue;
    double gap = std::abs(got[i] - exact[i]);
    found.largest = std::isnan(gap) ? HUGE_VAL : std::max(found.largest, gap);
    if (!std::isfinite(gap))
      continue;
    differenceSquares += static_cast<long double>(gap) * gap;
    referenceSquares += static_cast<long double>(exact[i]) * exact[i];
  }
  found.differenceNorm = static_cast<double>(std::sqrt(differenceSquares));
  found.referenceNorm = static_cast<double>(std::sqrt(referenceSquares));
  return found;
}

/// Returns nothing if the chunk needs `carefulDistance`.
std::optional<Distance> quickDistance(const Lanes &differenceSquares,
                                      const Lanes &referenceSquares,
                                      const Lanes &largest, bool mayUnderflow) {
  constexpr double leastSafeSquare = 1e-250;
  double difference = sumOf(differenceSquares),
         reference = sumOf(referenceSquares);
  if (!std::isfinite(difference + reference) ||
      (mayUnderflow && std::min(difference, reference) < leastSafeSquare))
    return std::nullopt;
  return Distance{std::sqrt(difference), std::sqrt(reference),
                  __builtin_reduce_max(largest)};
}

/// Returns `before`, with the distance of these arrays added.
Distance addDistance(const Distance &before, const ArrayView &got,
                     const ArrayView &reference) {
  bool mayUnderflow = got.partType().isF64();
  return sumOverChunks<Distance>(
      got, reference,
      [&](const Chunk &x, const Chunk &y, int64_t count, int64_t) {
        Lanes differenceSquares = 0, referenceSquares = 0, largest = 0;
        forEachVector(x, y, count, [&](const Lanes &mine, const Lanes &theirs) {
          Lanes gap = __builtin_elementwise_abs(mine - theirs);
          differenceSquares += gap * gap;
          referenceSquares += theirs * theirs;
          largest = gap > largest ? gap : largest;
        });
        std::optional<Distance> quick = quickDistance(
            differenceSquares, referenceSquares, largest, mayUnderflow);
        return quick ? *quick : carefulDistance(x, y, count);
      },
      before);
}

} // namespace

void Distance::add(const Distance &other) {
  differenceNorm = std::hypot(differenceNorm, other.differenceNorm);
  referenceNorm = std::hypot(referenceNorm, other.referenceNorm);
  largest = std::max(largest, other.largest);
  nonFinite += other.nonFinite;
}

double Distance::relativeTo(double norm) const {
  return std::isinf(largest)   ? HUGE_VAL
         : differenceNorm == 0 ? 0
                               : differenceNorm / norm;
}

Distance distanceOf(const ArrayView &got, const ArrayView &reference) {
  return addDistance({}, got, reference);
}

ArrayView elementsOf(const ArrayView &array, int64_t first, int64_t count) {
  return {array.type.clone({count}),
          array.data + first * bytesOf(array.type.getElementType())};
}

void DistanceSum::addRests() {
  if (rests[0].bytes.empty())
    return;
  auto viewOf = [](Rest &rest) {
    return elementsOf({rest.type, rest.bytes.data()}, 0,
                      std::ssize(rest.bytes) /
                          bytesOf(rest.type.getElementType()));
  };
  sum = addDistance(sum, viewOf(rests[0]), viewOf(rests[1]));
  rests = {};
}

void DistanceSum::add(const ArrayView &got, const ArrayView &reference) {
  auto keep = [&](int64_t first, int64_t count) {
    for (auto [rest, array] :
         llvm::zip_equal(rests, std::array{got, reference})) {
      ArrayView piece = elementsOf(array, first, count);
      rest.type = array.type;
      rest.bytes.append(piece.data, piece.bytes());
    }
  };
  int64_t block = blockSize / got.partsPerElement(),
          kept =
              std::ssize(rests[0].bytes) / bytesOf(got.type.getElementType()),
          first = std::min((block - kept) % block, got.size()),
          count = (got.size() - first) / block * block;
  keep(0, first);
  if (kept + first == block)
    addRests();
  sum = addDistance(sum, elementsOf(got, first, count),
                    elementsOf(reference, first, count));
  keep(first + count, got.size() - first - count);
}

Distance DistanceSum::total() {
  addRests();
  return sum;
}

std::optional<Distance> distanceFromLanes(ArrayRef<Array> figures,
                                          Type element) {
  Distance total, block;
  for (int64_t chunk = 0, chunks = figures[0].size() / laneCount;
       chunk < chunks; ++chunk) {
    std::array<Lanes, 3> lanes;
    for (auto [own, all] : llvm::zip_equal(lanes, figures))
      std::memcpy(&own, all.data + chunk * sizeof(Lanes), sizeof(Lanes));
    std::optional<Distance> quick =
        quickDistance(lanes[0], lanes[1], lanes[2], element.isF64());
    if (!quick)
      return std::nullopt;
    block.add(*quick);
    if ((chunk + 1) * chunkSize % blockSize == 0 || chunk + 1 == chunks)
      total.add(std::exchange(block, {}));
  }
  return total;
}

std::vector<char> topAgreementsOf(const ArrayView &got,
                                  const ArrayView &reference) {
  Reader mine(got), theirs(reference);
  int64_t columns = got.type.getShape().back(), rows = got.size() / columns;
  auto bestOf = [&](const Reader &reader, int64_t row, bool &hasNaN) {
    Chunk values;
    double best = -HUGE_VAL;
    int64_t place = 0;
    for (int64_t start = 0; start < columns; start += chunkSize) {
      int64_t size = std::min(chunkSize, columns - start);
      reader.read(row * columns + start, size, values);
      for (int64_t i = 0; i < size; ++i) {
        if (values[i] <= best) [[likely]]
          continue;
        if (std::isnan(values[i]))
          hasNaN = true;
        else
          best = values[i], place = start + i;
      }
    }
    return place;
  };
  std::vector<char> agreements(rows);
  int64_t tasks = std::min(rows, llvm::divideCeilSigned(mine.count, blockSize));
  runTasks(tasks, [&](int64_t task) {
    for (int64_t row = rows * task / tasks; row < rows * (task + 1) / tasks;
         ++row) {
      bool hasNaN = false, ignored = false;
      agreements[row] = static_cast<char>(
          bestOf(mine, row, hasNaN) == bestOf(theirs, row, ignored) && !hasNaN);
    }
  });
  return agreements;
}

std::optional<int64_t> findNaNOrPlusInfinity(const ArrayView &values) {
  struct First {
    void add(const First &later) {
      position = position ? position : later.position;
    }
    std::optional<int64_t> position;
  };
  return sumOverChunks<First>(
             values, values,
             [](const Chunk &x, const Chunk &, int64_t count, int64_t start) {
               for (int64_t i = 0; i < count; ++i)
                 if (!(x[i] < HUGE_VAL))
                   return First{start + i};
               return First();
             })
      .position;
}

RangeProfile rangeOf(const ArrayView &values, const ArrayView &rounded,
                     double limit) {
  constexpr int bias = DBL_MAX_EXP - 1, ways = 4;
  auto exponentOf = [](double magnitude) {
    return static_cast<int>(std::bit_cast<uint64_t>(magnitude) >>
                            (DBL_MANT_DIG - 1));
  };
  return sumOverChunks<RangeProfile>(
      values, rounded,
      [&](const Chunk &x, const Chunk &y, int64_t count, int64_t) {
        const Lanes zero = 0, one = 1, none = HUGE_VAL;
        Lanes blanks = 0, lows = none, highs = 0, vanished = 0, overflowed = 0;
        forEachVector(x, y, count,
                      [&](const Lanes &before, const Lanes &after) {
                        Lanes size = __builtin_elementwise_abs(before);
                        blanks += size <= none ? zero : one;
                        size = size < none ? size : zero;
                        Lanes counts = size > 0 ? one : zero,
                              positive = size > 0 ? size : none;
                        lows = positive < lows ? positive : lows;
                        highs = size > highs ? size : highs;
                        vanished += after == 0 ? counts : zero;
                        auto fits = (__builtin_elementwise_abs(after) < none) &
                                    (size <= limit);
                        overflowed += fits ? zero : counts;
                      });
        double smallest = __builtin_reduce_min(lows),
               largest = __builtin_reduce_max(highs);
        RangeProfile found{count - std::llround(sumOf(blanks)),
                           std::llround(sumOf(overflowed)),
                           std::llround(sumOf(vanished)), smallest, largest};
        if (largest == 0)
          return found;
        // Neighbouring values often share a bin. Each bin has several counters,
        // so that the increments do not wait for each other.
        int first = exponentOf(smallest),
            span = exponentOf(largest) - first + 1;
        SmallVector<int32_t, 256> counts(static_cast<size_t>(span + 1) * ways);
        for (int64_t i = 0; i < count; ++i) {
          double size = std::abs(x[i]);
          int64_t bin =
              size > 0 && size <= largest ? exponentOf(size) - first : span;
          ++counts[bin * ways + i % ways];
        }
        found.firstOctave = first - bias;
        found.octaves.resize(span);
        for (int i = 0; i < span * ways; ++i)
          found.octaves[i / ways] += counts[i];
        return found;
      });
}

std::vector<double> peaksAlong(const ArrayView &values, int64_t dim) {
  struct Peaks {
    void add(const Peaks &other) {
      each.resize(std::max(each.size(), other.each.size()));
      for (auto [own, peak] : llvm::zip(each, other.each))
        own = std::max(own, peak);
    }
    std::vector<double> each;
  };
  Reader reader(values);
  int64_t channels = values.type.getDimSize(dim),
          stride = stridesOf(values.type.getShape())[dim];
  Peaks all{std::vector<double>(channels)};
  int64_t tasks = std::min<int64_t>(
      getThreadCount(), llvm::divideCeilSigned(reader.count, blockSize));
  std::mutex adding;
  runTasks(tasks, [&](int64_t task) {
    Peaks mine{std::vector<double>(channels)};
    for (int64_t start = task * chunkSize; start < reader.count;
         start += tasks * chunkSize) {
      Chunk x;
      int64_t size = std::min(chunkSize, reader.count - start),
              channel = start / stride % channels, step = start % stride;
      reader.read(start, size, x);
      for (int64_t i = 0; i < size; ++i) {
        if (std::isfinite(x[i]))
          mine.each[channel] = std::max(mine.each[channel], std::abs(x[i]));
        if (++step == stride)
          step = 0, channel = channel + 1 == channels ? 0 : channel + 1;
      }
    }
    std::scoped_lock lock(adding);
    all.add(mine);
  });
  return all.each;
}

void ElementStatistics::add(const ElementStatistics &other) {
  nonZero += other.nonZero;
  vanished += other.vanished;
  areWhole &= other.areWhole;
  for (auto [own, later] : llvm::zip(first, other.first))
    own = own < 0 ? later : own;
  least = std::min(least, other.least);
  largest = std::max(largest, other.largest);
  largestOfReference = std::max(largestOfReference, other.largestOfReference);
  largestVanished = std::max(largestVanished, other.largestVanished);
}

ElementStatistics elementStatisticsOf(const ArrayView &got,
                                      const ArrayView &reference,
                                      std::optional<double> maskFloor) {
  double floor = maskFloor.value_or(NAN);
  return sumOverChunks<ElementStatistics>(
      got, reference,
      [&](const Chunk &x, const Chunk &y, int64_t count, int64_t start) {
        ElementStatistics found;
        for (int64_t i = 0; i < count; ++i) {
          if (y[i] <= floor && !std::isnan(x[i]))
            continue;
          found.nonZero += y[i] != 0;
          found.vanished += y[i] != 0 && x[i] == 0;
          if (x[i] == 0)
            found.largestVanished =
                std::max(found.largestVanished, std::abs(y[i]));
          found.areWhole = found.areWhole && y[i] == std::floor(y[i]);
          if (std::isfinite(y[i]))
            found.largestOfReference =
                std::max(found.largestOfReference, std::abs(y[i]));
          if (std::isfinite(x[i])) [[likely]] {
            found.least = std::min(found.least, x[i]);
            found.largest = std::max(found.largest, std::abs(x[i]));
            continue;
          }
          int64_t &first =
              found.first[areSame(x[i], y[i])
                              ? (std::isnan(x[i])
                                     ? ElementStatistics::SharedNaN
                                     : ElementStatistics::SharedInfinity)
                              : (std::isnan(x[i])
                                     ? ElementStatistics::NaN
                                     : ElementStatistics::Infinity)];
          first = first < 0 ? start + i : first;
        }
        return found;
      });
}

} // namespace rp
