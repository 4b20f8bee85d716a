// What the kernels of contractions and transposes share.

#include "Helpers.h"

#include "Stages.h"

#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "llvm/Support/FormatVariadic.h"

using namespace mlir;

namespace rp {

/// Memrefs are passed as bare pointers, and so need a static size. A helper
/// serves buffers of every size, so they are all cast to this one.
constexpr int64_t anySize = int64_t{1} << 30;

Index anywhere(Num position) { return Index::variable(position, anySize); }

void callHelper(
    Emitter &b, CpuBackend &backend, StringRef name, ArrayRef<Value> buffers,
    ArrayRef<Num> numbers,
    function_ref<void(Emitter &, ValueRange, ArrayRef<Num>)> build) {
  SmallVector<Value> operands;
  for (Value buffer : buffers)
    operands.push_back(memref::ReinterpretCastOp::create(
        b, MemRefType::get({anySize}, elementOf(buffer)), buffer, 0,
        ArrayRef<int64_t>{anySize}, ArrayRef<int64_t>{1}));
  for (Num number : numbers)
    operands.push_back(number.value());
  func::FuncOp helper = backend.getHelper(
      name, ValueRange(operands).getTypes(), [&](Emitter &inner, Block &entry) {
        Nums arguments;
        for (Value argument : entry.getArguments().drop_front(buffers.size()))
          arguments.push_back(inner.wrap(argument));
        build(inner, entry.getArguments().take_front(buffers.size()),
              arguments);
        return Nums();
      });
  func::CallOp::create(b, helper, operands);
}

Num callIntrinsic(StringRef name, Type result, ArrayRef<Num> operands) {
  Emitter &b = operands.front().emitter();
  auto values = llvm::map_to_vector(operands, [](Num x) { return x.value(); });
  return b.wrap(
      LLVM::CallIntrinsicOp::create(b, result, b.getStringAttr(name), values)
          .getResult(0));
}

Num keepShuffle(Num x) {
  if (x.width() < 32)
    return x;
  // The fence takes only floats, and becomes no instruction.
  Num real = x.isFloat() ? x : x.asFloat(),
      kept =
          callIntrinsic("llvm.arithmetic.fence", real.value().getType(), real);
  return x.isFloat() ? kept : kept.bits();
}

Num withZeros(Num x, int64_t lanes) {
  return x.lanes() == lanes
             ? x
             : x.emitter().concatenate({x, x.like(0).splat(lanes - x.lanes())});
}

void transposeQuads(MutableArrayRef<Num> lines) {
  Emitter &b = lines.front().emitter();
  int64_t lanes = lines.front().lanes();
  auto pick = [&](Num x, Num y, std::array<int64_t, 4> pattern, int64_t half) {
    Dims positions;
    for (int64_t lane = 0; lane < lanes; ++lane)
      positions.push_back(lane / 4 * 4 + 2 * half + pattern[lane % 4]);
    return keepShuffle(b.concatenate({x, y}).shuffle(positions));
  };
  Nums given(lines);
  for (int64_t half : {0, 1}) {
    Num first = pick(given[0], given[1], {0, lanes, 1, lanes + 1}, half),
        second = pick(given[2], given[3], {0, lanes, 1, lanes + 1}, half);
    for (int64_t quarter : {0, 1})
      lines[2 * half + quarter] =
          pick(first, second, {0, 1, lanes, lanes + 1}, quarter);
  }
}

/// Swaps the off-diagonal blocks of each size in turn.
void transposeSquare(Emitter &b, MutableArrayRef<Num> lines) {
  int64_t width = std::ssize(lines);
  bool hasQuads = width >= 4 && lines.front().width() == 32;
  for (int64_t line = 0; hasQuads && line < width; line += 4)
    transposeQuads(lines.slice(line, 4));
  for (int64_t size = hasQuads ? 4 : 1; size < width; size *= 2)
    for (int64_t line = 0; line < width; ++line) {
      if (line & size)
        continue;
      Dims upper, lower;
      for (int64_t lane = 0; lane < width; ++lane) {
        upper.push_back(lane & size ? width + lane - size : lane);
        lower.push_back(upper.back() + size);
      }
      Num both = b.concatenate({lines[line], lines[line + size]});
      lines[line] = keepShuffle(both.shuffle(upper));
      lines[line + size] = keepShuffle(both.shuffle(lower));
    }
}

void callTranspose(Emitter &caller, CpuBackend &backend, Value source,
                   Num firstSource, int64_t sourceStride, Value target,
                   Num firstTarget, int64_t targetStride, Num length) {
  callHelper(
      caller, backend, llvm::formatv("transpose_{0}", elementOf(source)).str(),
      {source, target},
      {firstSource, caller.integer(sourceStride), firstTarget,
       caller.integer(targetStride), length},
      [&](Emitter &b, ValueRange buffers, ArrayRef<Num> n) {
        Index lanes = Index::lanes(transposeWidth);
        b.loop(b.integer(0), (n[4] + (transposeWidth - 1)) / transposeWidth,
               [&](Num square) {
                 Num first = square * transposeWidth;
                 Nums lines;
                 for (int64_t line = 0; line < transposeWidth; ++line)
                   lines.push_back(
                       loadLanes(b, buffers[0],
                                 anywhere(n[0] + n[1] * line + first) + lanes));
                 transposeSquare(b, lines);
                 for (int64_t line = 0; line < transposeWidth; ++line)
                   storeLanes(buffers[1],
                              anywhere(n[2] + (first + line) * n[3]) + lanes,
                              lines[line]);
               });
      });
}

void clearLanes(Emitter &b, int64_t lanes, Value buffer, const Index &first,
                int64_t count) {
  forEachVector(b, count, lanes, [&](const Index &offset) {
    storeLanes(buffer, first + offset, zeroElement(b, elementOf(buffer)).value);
  });
}

std::optional<InputElement> findInput(Emitter &b, Value tensor,
                                      const Index &position) {
  for (Value source : sourcesOf(tensor)) {
    if (isa<BlockArgument>(source))
      return InputElement{source, position};
    if (Operation *op = source.getDefiningOp(); isa<TransposeOp, SliceOp>(op))
      return findInput(b, op->getOperand(0),
                       walkOf(op).at(b, position) + startOfView(b, op));
  }
  return std::nullopt;
}

int64_t packedBitsOf(Value x) {
  for (Operation *op = x.getDefiningOp(); op && op->getNumOperands() > 0;
       op = op->getOperand(0).getDefiningOp())
    if (auto unpack = dyn_cast<UnpackOp>(op))
      return unpack.getFormat().getValue().bits();
  return 8;
}

void finishSums(Kernel &kernel, Task &task, const Contraction &product,
                const Index &inBatch, int64_t capacity,
                function_ref<void(SumsVisitor)> forEach) {
  Value result = kernel.results().front();
  Stages(kernel, result)
      .emit(
          task, capacity,
          [&](Stages::Visitor visit) {
            forEach([&](const Index(&inFree)[2], const Index &local, Num sums) {
              Index index = product.positionInResult(task.b, inBatch, inFree);
              task.values.remember(
                  product.op->getResult(0), index,
                  product.resultOf(task.values, sums, inBatch, inFree));
              visit(index, local);
            });
          },
          [&](const Index &index) {
            task.outputs.front().store(index, task.values.at(result, index));
          });
}

} // namespace rp
