// Multiplies a tile on tensor cores. In any format, an instruction takes two
// pieces of 16 bytes from each line. Shared memory has the first piece of every
// line, then the second, and so on, so 8 lines make one of the PTX manual's
// core matrices.

#include "TileProduct.h"

#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "llvm/Support/FormatVariadic.h"

using namespace mlir;

namespace rp {
namespace {

constexpr int64_t pieceBytes = 16, stepBytes = 2 * pieceBytes, coreLines = 8;
/// Bounds on one stage, so that both fit in shared memory beside their scales,
/// and the next one's floats fit in registers.
constexpr int64_t mostLineBytes = 128, mostStageBytes = 16 << 10,
                  mostFloats = 32 * threadsPerBlock;

/// Older GPUs lack the `mma` shapes that are used here.
constexpr unsigned oldestChip = 80;

struct Operand {
  StringLiteral format, inPtx;
  int64_t bytes;
};
constexpr Operand operands[] = {{"f16", "f16", 2},
                                {"bf16", "bf16", 2},
                                {"tf32", "tf32", 4},
                                {"f8E4M3FN", "e4m3", 1},
                                {"f8E5M2", "e5m2", 1}};
constexpr Operand signedByte{"int8", "s8", 1};

/// Returns null if no instruction takes the format. An 8-bit `eXmY` does not
/// match, because its special values differ.
const Operand *findOperand(const Format &format) {
  const Operand *found = llvm::find_if(operands, [&](const Operand &operand) {
    return llvm::cantFail(Format::parse(operand.format)).layout ==
           format.layout;
  });
  return found == std::end(operands) ? nullptr : found;
}

/// Emits inline PTX whose operands are `sums`, which it updates, then `inputs`.
Nums runPtx(Emitter &b, StringRef text, ArrayRef<Num> sums,
            ArrayRef<Num> inputs) {
  SmallVector<std::string> constraints;
  SmallVector<Type> types;
  for (Num sum : sums) {
    constraints.emplace_back(sum.isFloat() ? "=f" : "=r");
    types.push_back(sum.elementType());
  }
  SmallVector<Value> given;
  for (Num input : inputs) {
    constraints.emplace_back(input.width() == 64 ? "l" : "r");
    given.push_back(input.value());
  }
  for (auto [number, sum] : llvm::enumerate(sums)) {
    constraints.push_back(std::to_string(number));
    given.push_back(sum.value());
  }
  constraints.emplace_back("~{memory}");
  Type type = sums.empty()
                  ? Type()
                  : LLVM::LLVMStructType::getLiteral(b.getContext(), types);
  auto call = LLVM::InlineAsmOp::create(
      b, type, given, text, llvm::join(constraints, ","),
      /*has_side_effects=*/true, /*is_align_stack=*/false,
      LLVM::TailCallKind::None, LLVM::AsmDialectAttr(), ArrayAttr());
  Nums results;
  for (int64_t number = 0; number < std::ssize(sums); ++number)
    results.push_back(b.wrap(
        LLVM::ExtractValueOp::create(b, call.getRes(), ArrayRef(number))));
  return results;
}

/// `{$first, ...}`
std::string registersFrom(int64_t first, int64_t count) {
  auto names =
      llvm::map_range(llvm::seq(first, first + count), [](int64_t number) {
        return "$" + std::to_string(number);
      });
  return "{" + llvm::join(llvm::to_vector(names), ", ") + "}";
}

/// A warp holds blocks of 16 by 8 sums, and a thread two pairs of each block.
/// An H100 multiplies fp8 only in groups of four warps; its `mma` instruction
/// would widen the operands first.
class CoreTile : public TileProduct {
public:
  CoreTile(const Contraction &product, std::array<const Operand *, 2> types,
           bool isInGroups)
      : plan(product.plan), types(types), bytes(types[0]->bytes),
        isInGroups(isInGroups), warpsDown(isInGroups ? 8 : 4),
        warpsAcross(threadsPerBlock / threadsPerWarp / warpsDown),
        step(product.scalesBlocks() ? std::min(product.scaleBlock, stepBytes)
                                    : stepBytes / bytes) {
    chooseSizes(product, {16 * warpsDown, 32},
                {128, product.scalesBlocks() ? 64 : 128});
    down = sizes[0] / warpsDown / 16;
    across = sizes[1] / warpsAcross / coreLines;
    lanes = pieceBytes / bytes;
    auto fits = [&](int64_t terms) {
      return terms * bytes <= mostLineBytes &&
             terms * bytes * lines() <= mostStageBytes &&
             (!plan.unit || terms * lines() <= mostFloats) &&
             partLengthOf(product) % terms == 0;
    };
    depth = stepBytes / bytes;
    while (depth < product.depth.size() && fits(2 * depth))
      depth *= 2;
  }

  int64_t sharedBytes() const override {
    return 2 * depth * bytes / pieceBytes * pieceStride();
  }

  void put(Thread &thread, Value shared, const Index &stage, int side,
           const Index &line, const Index &term,
           ArrayRef<Num> factors) const override {
    Num bits = encode(factors[0], side);
    storeLanes(
        thread.viewOf(shared, 0, bits.elementType(), sharedBytes() / bytes)
            .memref,
        placeOf(thread.b, stage, side, line, term, bytes), bits);
  }

  void publish(Thread &thread) const override {
    if (isInGroups)
      runPtx(thread.b, "fence.proxy.async;", {}, {});
    thread.synchronize();
  }

  Nums start(Emitter &b) const override {
    return Nums(2 * down * across, zeroElement(b, plan.sumType).value.splat(2));
  }

  /// Terms past the end are zeros, which leave the sums unchanged.
  Nums multiply(Thread &thread, Value shared, const Index &stage, int64_t first,
                int64_t terms, ArrayRef<Num> pairs) const override {
    Nums sums, after;
    for (Num pair : pairs)
      sums.append({pair.lane(0), pair.lane(1)});
    for (int64_t term = first; term < first + terms; term += step)
      sums = isInGroups ? multiplyInGroups(thread, shared, stage, term, sums)
                        : multiplyInWarps(thread, shared, stage, term, sums);
    for (size_t sum = 0; sum < sums.size(); sum += 2)
      after.push_back(thread.b.concatenate(ArrayRef(sums).slice(sum, 2)));
    return after;
  }

  std::vector<Place> placesOfSums(Thread &thread) const override {
    Seat own = seatOf(thread);
    std::vector<Place> places;
    for (int64_t row = 0; row < down; ++row)
      for (int64_t column = 0; column < across; ++column)
        for (int64_t half : {0, 1})
          places.push_back(
              {own.corner[0] + row * 16 + half * coreLines + own.line,
               {own.corner[1] + column * coreLines + own.word * 2 +
                Index::lanes(2)}});
    return places;
  }

private:
  /// The first row and column of a thread's warp, and its place in a core
  /// matrix.
  struct Seat {
    std::array<Index, 2> corner;
    Index line, word;
  };

  Seat seatOf(Thread &thread) const {
    Coordinates at = delinearize(thread.b, thread.number,
                                 {warpsDown, warpsAcross, coreLines, 4});
    return {{at[0] * (down * 16), at[1] * (across * coreLines)}, at[2], at[3]};
  }

  int64_t lines() const { return sizes[0] + sizes[1]; }
  /// The bytes from one piece of a line to the next. The padding spreads a
  /// line's pieces over the banks.
  int64_t pieceStride() const { return (lines() + 1) * pieceBytes; }

  /// Both `term` and the result are in elements of `unit` bytes.
  Index placeOf(Emitter &b, const Index &stage, int side, const Index &line,
                const Index &term, int64_t unit) const {
    auto [piece, rest] = term.divide(b, pieceBytes / unit);
    return stage * (sharedBytes() / 2 / unit) + piece * (pieceStride() / unit) +
           (line + side * sizes[0]) * (pieceBytes / unit) + rest;
  }

  Num encode(Num factor, int side) const {
    if (!factor.isFloat())
      return factor.resize(8);
    // Canonicalize NaN, since its payload may be entirely in the dropped bits.
    Num x = select(isNan(factor), factor.like(double{NAN}), factor);
    return bytes == 4
               ? x.bits()
               : encodeFloat(x,
                             (side == 0 ? plan.lhs : plan.rhs).format->layout);
  }

  Nums multiplyInWarps(Thread &thread, Value shared, const Index &stage,
                       int64_t term, ArrayRef<Num> sums) const {
    Emitter &b = thread.b;
    Seat own = seatOf(thread);
    Value words =
        thread.viewOf(shared, 0, b.getI32Type(), sharedBytes() / 4).memref;
    int64_t pieces = step * bytes / pieceBytes;
    auto read = [&](int side, ArrayRef<int64_t> offsets) {
      Nums all;
      for (int64_t piece = 0; piece < pieces; ++piece)
        for (int64_t line : offsets)
          all.push_back(loadLanes(
              b, words,
              placeOf(b, stage, side, own.corner[side] + line + own.line,
                      own.word + (term * bytes + piece * pieceBytes) / 4, 4)));
      return all;
    };
    std::string text = llvm::formatv(
        "mma.sync.aligned.m16n8k{0}.row.col.{1}.{2}.{3}.{1} {4}, {5}, {6}, "
        "{4};",
        step, plan.unit ? "f32" : "s32", types[0]->inPtx, types[1]->inPtx,
        registersFrom(0, 4), registersFrom(4, 2 * pieces),
        registersFrom(4 + 2 * pieces, pieces));
    SmallVector<Nums> columns;
    for (int64_t column = 0; column < across; ++column)
      columns.push_back(read(1, column * coreLines));
    Nums after;
    for (int64_t row = 0; row < down * 16; row += 16) {
      Nums left = read(0, {row, row + coreLines});
      for (const Nums &right : columns) {
        Nums both = left;
        both.append(right);
        after.append(runPtx(b, text, sums.slice(after.size(), 4), both));
      }
    }
    return after;
  }

  Nums multiplyInGroups(Thread &thread, Value shared, const Index &stage,
                        int64_t term, ArrayRef<Num> sums) const {
    Emitter &b = thread.b;
    // A matrix descriptor, in units of 16 bytes: the address, the offset of a
    // line's next piece, and the offset of the next 8 lines.
    auto describe = [&](int side, const Index &line) {
      Num address =
          addressOf(b, shared) + placeOf(b, stage, side, line, term, 1).emit(b);
      return ((address & 0x3FFFF) >> 4) |
             ((pieceStride() / 16) << 16 | (coreLines * pieceBytes / 16) << 32);
    };
    int64_t count = std::ssize(sums);
    std::string text = llvm::formatv(
        "wgmma.fence.sync.aligned;\n"
        "wgmma.mma_async.sync.aligned.m64n{0}k32.f32.{1}.{2} {3}, ${4}, ${5}, "
        "1, 1, 1;\n"
        "wgmma.commit_group.sync.aligned;\nwgmma.wait_group.sync.aligned 0;",
        sizes[1], types[0]->inPtx, types[1]->inPtx, registersFrom(0, count),
        count, count + 1);
    Index group = thread.number.divide(b, 4 * threadsPerWarp).first;
    return runPtx(b, text, sums, {describe(0, group * 64), describe(1, 0)});
  }

  ContractionPrecision plan;
  std::array<const Operand *, 2> types;
  int64_t bytes;
  bool isInGroups;
  /// The grid of warps in a block, and the grid of 16 by 8 sums in a warp.
  int64_t warpsDown, warpsAcross, down = 0, across = 0;
  /// The terms that one instruction takes.
  int64_t step;
};

/// Whether the contraction sums signed bytes in an i32, in blocks that are
/// whole instructions. Such a sum is the same in any order.
bool sumsSignedBytes(const Contraction &product) {
  auto fitsByte = [](const Quantized &x) {
    auto [least, most] = rangeOfCodes(x.codes);
    auto [low, high] = x.zeroPoints() ? rangeOfCodes(x.zeroPoints())
                                      : std::pair<int64_t, int64_t>();
    return llvm::isInt<8>(least - high) && llvm::isInt<8>(most - low);
  };
  return multipliesBytes(product.op) && product.plan.sumType.isInteger(32) &&
         llvm::all_of(product.operands, fitsByte) &&
         (!product.scalesBlocks() || product.scaleBlock % pieceBytes == 0);
}

} // namespace

std::unique_ptr<TileProduct>
TileProduct::onTensorCores(const Contraction &product, unsigned chip) {
  if (chip < oldestChip)
    return nullptr;
  if (sumsSignedBytes(product))
    return std::make_unique<CoreTile>(
        product, std::array{&signedByte, &signedByte}, /*isInGroups=*/false);
  const ContractionPrecision &plan = product.plan;
  std::optional<TensorCore> device = TensorCore::ofCapability(chip);
  if (!plan.unit || !device)
    return nullptr;
  std::optional<Unit> own = device->unitFor(*plan.lhs.format, *plan.rhs.format);
  std::array types{findOperand(*plan.lhs.format),
                   findOperand(*plan.rhs.format)};
  // The kernel does the promotion itself, so that need not match the hardware.
  if (!own || !types[0] || !types[1] || own->method != plan.unit->method ||
      own->terms != plan.unit->terms || own->fraction != plan.unit->fraction ||
      own->mantissa != plan.unit->mantissa ||
      plan.unit->promote % (stepBytes / types[0]->bytes) != 0)
    return nullptr;
  // A B200's unit for fp8 needs instructions of its own.
  bool isFp8 = types[0]->bytes == 1;
  if (isFp8 && chip == 100)
    return nullptr;
  return std::make_unique<CoreTile>(product, types, isFp8 && chip == 90);
}

} // namespace rp
