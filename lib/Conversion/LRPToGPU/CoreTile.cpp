// Multiplies a tile on tensor cores. In any format, an instruction takes 32
// bytes of each line. They are laid out as the PTX manual's core matrices: the
// first 16 bytes of each of 8 lines, then the other 16.

#include "TileProduct.h"

#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "llvm/Support/FormatVariadic.h"

using namespace mlir;

namespace rp {
namespace {

constexpr int64_t lineBytes = 32, halfBytes = lineBytes / 2, coreLines = 8,
                  coreBytes = coreLines * halfBytes;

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
  SmallVector<std::string> constraints(sums.size(), "=f");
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
  Type type =
      sums.empty()
          ? Type()
          : LLVM::LLVMStructType::getLiteral(
                b.getContext(), SmallVector<Type>(sums.size(), b.getF32Type()));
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

/// A warp holds blocks of 16 by 8 sums, and a thread four sums of each block.
/// An H100 multiplies fp8 only in groups of four warps; its `mma` instruction
/// would widen the operands first.
class CoreTile : public TileProduct {
public:
  CoreTile(const Contraction &product, std::array<const Operand *, 2> types,
           bool isInGroups)
      : plan(product.plan), types(types), isInGroups(isInGroups),
        warpsDown(isInGroups ? 8 : 4),
        warpsAcross(threadsPerBlock / threadsPerWarp / warpsDown) {
    chooseSizes(product, {16 * warpsDown, 32}, {128, 128});
    depth = lineBytes / types[0]->bytes;
    down = sizes[0] / warpsDown / 16;
    across = sizes[1] / warpsAcross / coreLines;
  }

  int64_t sharedBytes() const override {
    return 2 * (sizes[0] + sizes[1]) * lineBytes;
  }

  void put(Thread &thread, Value shared, const Index &stage, int side,
           const Index &line, const Index &term,
           ArrayRef<Num> factors) const override {
    Emitter &b = thread.b;
    int64_t bytes = types[side]->bytes;
    // Canonicalize NaN, since its payload may be entirely in the dropped bits.
    Num x = select(isNan(factors[0]), factors[0].like(double{NAN}), factors[0]);
    Num bits =
        bytes == 4
            ? x.bits()
            : encodeFloat(x, (side == 0 ? plan.lhs : plan.rhs).format->layout);
    storeLanes(
        thread.viewOf(shared, 0, bits.elementType(), sharedBytes() / bytes)
            .memref,
        placeOf(b, stage, side, line, term, bytes), bits);
  }

  void publish(Thread &thread) const override {
    if (isInGroups)
      runPtx(thread.b, "fence.proxy.async;", {}, {});
    thread.synchronize();
  }

  Nums start(Emitter &b) const override {
    return Nums(4 * down * across, b.constant(b.getF32FloatAttr(0)));
  }

  /// Terms past the end are zeros, which leave the sums unchanged.
  Nums multiply(Thread &thread, Value shared, const Index &stage, int64_t,
                ArrayRef<Num> sums) const override {
    return isInGroups ? multiplyInGroups(thread, shared, stage, sums)
                      : multiplyInWarps(thread, shared, stage, sums);
  }

  void spill(Thread &thread, ArrayRef<Num> sums,
             function_ref<void(const Index &, const Index &, Num)> store)
      const override {
    Place own = placeOf(thread);
    for (int64_t row = 0; row < down; ++row)
      for (int64_t column = 0; column < across; ++column)
        for (int64_t half : {0, 1}) {
          store(own.corner[0] + row * 16 + half * coreLines + own.line,
                own.corner[1] + column * coreLines + own.word * 2 +
                    Index::lanes(2),
                thread.b.concatenate(sums.take_front(2)));
          sums = sums.drop_front(2);
        }
  }

private:
  /// The first row and column of a thread's warp, and its place in a core
  /// matrix.
  struct Place {
    std::array<Index, 2> corner;
    Index line, word;
  };

  Place placeOf(Thread &thread) const {
    Coordinates at = delinearize(thread.b, thread.number,
                                 {warpsDown, warpsAcross, coreLines, 4});
    return {{at[0] * (down * 16), at[1] * (across * coreLines)}, at[2], at[3]};
  }

  /// Both `term` and the result are in elements of `bytes` bytes.
  Index placeOf(Emitter &b, const Index &stage, int side, const Index &line,
                const Index &term, int64_t bytes) const {
    auto [core, within] =
        (stage * (sizes[0] + sizes[1]) + side * sizes[0] + line)
            .divide(b, coreLines);
    auto [half, rest] = term.divide(b, halfBytes / bytes);
    return ((core * 2 + half) * coreLines + within) * (halfBytes / bytes) +
           rest;
  }

  Nums multiplyInWarps(Thread &thread, Value shared, const Index &stage,
                       ArrayRef<Num> sums) const {
    Emitter &b = thread.b;
    Place own = placeOf(thread);
    Value words =
        thread.viewOf(shared, 0, b.getI32Type(), sharedBytes() / 4).memref;
    auto read = [&](int side, int64_t line, int64_t half) {
      return loadLanes(b, words,
                       placeOf(b, stage, side,
                               own.corner[side] + line + own.line,
                               own.word + 4 * half, 4));
    };
    std::string text = llvm::formatv("mma.sync.aligned.m16n8k{0}.row.col.f32.{"
                                     "1}.{2}.f32 {3}, {4}, {5}, {3};",
                                     depth, types[0]->inPtx, types[1]->inPtx,
                                     registersFrom(0, 4), registersFrom(4, 4),
                                     registersFrom(8, 2));
    SmallVector<Nums> columns;
    for (int64_t column = 0; column < across; ++column)
      columns.push_back(
          {read(1, column * coreLines, 0), read(1, column * coreLines, 1)});
    Nums after;
    for (int64_t row = 0; row < down * 16; row += 16) {
      Nums left{read(0, row, 0), read(0, row + coreLines, 0), read(0, row, 1),
                read(0, row + coreLines, 1)};
      for (const Nums &right : columns) {
        Nums both = left;
        both.append(right);
        after.append(runPtx(b, text, sums.slice(after.size(), 4), both));
      }
    }
    return after;
  }

  Nums multiplyInGroups(Thread &thread, Value shared, const Index &stage,
                        ArrayRef<Num> sums) const {
    Emitter &b = thread.b;
    // A matrix descriptor, in units of 16 bytes: the address, the offset of a
    // line's other half, and the offset of the next 8 lines.
    auto describe = [&](int side, const Index &line) {
      Num address =
          addressOf(b, shared) + placeOf(b, stage, side, line, 0, 1).emit(b);
      return ((address & 0x3FFFF) >> 4) |
             ((coreBytes / 16) << 16 | (2 * coreBytes / 16) << 32);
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
  bool isInGroups;
  /// The grid of warps in a block, and the grid of 16 by 8 sums in a warp.
  int64_t warpsDown, warpsAcross, down = 0, across = 0;
};

} // namespace

std::unique_ptr<TileProduct>
TileProduct::onTensorCores(const Contraction &product, unsigned chip) {
  const ContractionPrecision &plan = product.plan;
  std::optional<TensorCore> device = TensorCore::ofCapability(chip);
  if (!plan.unit || !device || chip < oldestChip)
    return nullptr;
  std::optional<Unit> own = device->unitFor(*plan.lhs.format, *plan.rhs.format);
  std::array types{findOperand(*plan.lhs.format),
                   findOperand(*plan.rhs.format)};
  // The kernel does the promotion itself, so that need not match the hardware.
  if (!own || !types[0] || !types[1] || own->method != plan.unit->method ||
      own->terms != plan.unit->terms || own->fraction != plan.unit->fraction ||
      own->mantissa != plan.unit->mantissa ||
      plan.unit->promote % (lineBytes / types[0]->bytes) != 0)
    return nullptr;
  // A B200's unit for fp8 needs instructions of its own.
  bool isFp8 = types[0]->bytes == 1;
  if (isFp8 && chip == 100)
    return nullptr;
  return std::make_unique<CoreTile>(product, types, isFp8 && chip == 90);
}

} // namespace rp
