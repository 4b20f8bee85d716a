// Multiplies a tile with ordinary instructions. The block is a square of
// threads, each with up to 8 by 8 sums.

#include "TileProduct.h"

#include "rp/Codegen/Elements/UnitSum.h"

using namespace mlir;

namespace rp {
namespace {

constexpr int64_t threadsAcross = 16, usualDepth = 16, mostSums = 8;

class RegisterTile : public TileProduct {
public:
  explicit RegisterTile(const Contraction &product)
      : plan(product.plan), planes(product.planes()),
        isPlain(!plan.unit && !plan.accumulator) {
    // If each product takes many instructions, more sums per thread gain
    // nothing.
    int64_t most =
        threadsAcross *
        (isPlain && bitsOf(plan.sumType) <= 32 ? mostSums : mostSums / 2);
    chooseSizes(product, {threadsAcross, threadsAcross},
                {plan.unit ? most / 2 : most, most});
    int64_t step = plan.unit ? plan.unit->terms : 1,
            part = partLengthOf(product);
    depth = step * llvm::divideCeilSigned(usualDepth, step);
    if (part % depth != 0)
      depth = step;
    while (RegisterTile::sharedBytes() > mostSharedBytes)
      (plan.unit ? sizes[sizes[0] < sizes[1]] : depth) /= 2;
    // With fewer registers, the assembler would delay the next tile's loads.
    if (perThread(0) * perThread(1) == mostSums * mostSums)
      residentBlocks = 1;
  }

  int64_t sharedBytes() const override {
    return 2 * depth * planes * stride() * bytesOf(plan.sumType);
  }

  void put(Thread &thread, Value shared, const Index &stage, int side,
           const Index &line, const Index &term,
           ArrayRef<Num> factors) const override {
    Buffer room = roomOf(thread, shared);
    for (int64_t plane = 0; plane < planes; ++plane)
      room.store(placeOf(stage, side, term, plane) + line, factors[plane]);
  }

  Nums start(Emitter &b) const override {
    return Nums(perThread(0),
                zeroElement(b, plan.sumType).value.splat(perThread(1)));
  }

  Nums multiply(Thread &thread, Value shared, const Index &stage, int64_t begin,
                int64_t terms, ArrayRef<Num> sums) const override {
    Emitter &b = thread.b;
    Buffer room = roomOf(thread, shared);
    std::array lines{linesOf(thread, 0), linesOf(thread, 1)};
    auto read = [&](int side, Num term, int64_t plane) {
      Nums parts;
      for (const Index &run : lines[side])
        parts.push_back(
            room.load(b,
                      placeOf(stage, side,
                              Index::variable(term, terms - 1) + begin, plane) +
                          run)
                .value);
      return b.concatenate(parts);
    };
    auto addStep = [&](Num number, ArrayRef<Num> before) {
      Nums after;
      UnitSum core(plan);
      Num first = number * core.unit.terms,
          last = min(first + core.unit.terms, b.integer(terms));
      for (int64_t row = 0; row < std::ssize(before); ++row)
        after.push_back(core.step(before[row], first, last, [&](Num term) {
          return std::array{read(0, term, 0).lane(row), read(1, term, 0)};
        }));
      return after;
    };
    auto addTerm = [&](Num term, ArrayRef<Num> before) {
      Nums after(before);
      for (int64_t plane = 0; plane < planes; ++plane) {
        Num left = read(0, term, plane), right = read(1, term, plane);
        for (int64_t row = 0; row < std::ssize(after); ++row)
          after[row] =
              addProduct(after[row], left.lane(row).splat(right.lanes()), right,
                         plan.accumulator);
      }
      return after;
    };
    if (plan.unit)
      return b.loop(b.integer(0),
                    b.integer(llvm::divideCeilSigned(terms, plan.unit->terms)),
                    sums, addStep);
    if (!isPlain)
      return b.loop(b.integer(0), b.integer(terms), sums, addTerm);
    // Unrolled, so that the next tile's loads can overlap with the arithmetic.
    Nums now(sums);
    for (int64_t term = 0; term < terms; ++term)
      now = addTerm(b.integer(term), now);
    return now;
  }

  std::vector<Place> placesOfSums(Thread &thread) const override {
    SmallVector<Index, 2> columns(linesOf(thread, 1));
    std::vector<Place> places;
    for (const Index &run : linesOf(thread, 0))
      for (int64_t row = 0; row < run.laneCount(); ++row)
        places.push_back({run.first() + row, columns});
    return places;
  }

private:
  int64_t perThread(int side) const { return sizes[side] / threadsAcross; }
  /// One row of shared memory holds a term's factors for both sides. The
  /// padding spreads the rows over the banks.
  int64_t stride() const { return sizes[0] + sizes[1] + threadLanes; }
  Index placeOf(const Index &stage, int side, const Index &term,
                int64_t plane) const {
    return ((stage * planes + plane) * depth + term) * stride() +
           side * sizes[0];
  }
  Buffer roomOf(Thread &thread, Value shared) const {
    return thread.viewOf(shared, 0, plan.sumType,
                         2 * planes * depth * stride());
  }

  /// The thread's lines, in runs that are adjacent to those of its neighbours.
  SmallVector<Index> linesOf(Thread &thread, int side) const {
    auto [down, across] = thread.number.divide(thread.b, threadsAcross);
    int64_t run = std::min(perThread(side), threadLanes);
    SmallVector<Index> runs;
    for (int64_t first = 0; first < sizes[side]; first += run * threadsAcross)
      runs.push_back((side == 0 ? down : across) * run + first +
                     Index::lanes(run));
    return runs;
  }

  ContractionPrecision plan;
  int64_t planes;
  bool isPlain;
};

} // namespace

std::unique_ptr<TileProduct>
TileProduct::inRegisters(const Contraction &product) {
  return std::make_unique<RegisterTile>(product);
}

} // namespace rp
