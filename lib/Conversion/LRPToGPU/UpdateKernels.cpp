// Scatters on a GPU. One thread makes all updates of an element, in their
// order.

#include "../Kernels/Sequences.h"
#include "GpuKernel.h"

using namespace mlir;

namespace rp {
namespace {

/// Every thread reads all the indices, so their number is limited.
constexpr int64_t mostScatteringThreads = 1 << 16;

} // namespace

void emitScatterKernel(GpuKernel &kernel, ScatterOp op) {
  startFrom(kernel, op.getInputs());
  Scattering scatter(op);
  int64_t windows = product(scatter.numberShape),
          size = product(scatter.windowShape);
  if (windows * size == 0)
    return;
  // Windows that may overlap go one after the other, in one block.
  if (!scatter.areApart && windows > 1)
    return kernel.addStep(1, [&](Thread &thread) {
      scatter.forEachWindow(
          thread, [&](ArrayRef<Index> window, const Index &start, Num fits) {
            thread.b.when(fits, [&] {
              thread.forEach(size, [&](const Index &offset) {
                scatter.update(thread, window, start, offset);
              });
            });
            thread.synchronize();
          });
    });

  // Each thread handles one offset, in the windows whose start hashes to its
  // share.
  unsigned shareBits = llvm::Log2_64(
      std::clamp<int64_t>(mostScatteringThreads / size, 1, windows));
  kernel.addThreads(size << shareBits, [&](Thread &thread, const Index &item) {
    Emitter &b = thread.b;
    auto [share, offset] = item.divide(b, size);
    scatter.forEachWindow(thread, [&](ArrayRef<Index> window,
                                      const Index &start, Num wanted) {
      constexpr auto golden = static_cast<int64_t>(0x9E3779B97F4A7C15);
      if (shareBits > 0) {
        Num hash = scatter.targetOf(thread, window, start, 0).emit(b) * golden;
        wanted = wanted & ((hash >> (64 - static_cast<int>(shareBits))) ==
                           share.emit(b));
      }
      b.when(wanted, [&] { scatter.update(thread, window, start, offset); });
    });
  });
}

/// First each window records the element that it selects. Then each element
/// checks the windows that cover it.
void emitSelectAndScatterKernel(GpuKernel &kernel, SelectAndScatterOp op) {
  Value operand = op.getOperand(), source = op.getSource();
  Window window = getWindow(op);
  ArrayRef<int64_t> shape = shapeOf(operand), counts = shapeOf(source),
                    sizes = op.getWindowDimensions();
  kernel.workspaceWords = countOf(source);

  kernel.addThreads(countOf(source), [&](Thread &thread, const Index &item) {
    Emitter &b = thread.b;
    Coordinates place = delinearize(b, item, counts);
    Elements chosen = foldOver(
        b, sizes, {zeroElement(b, elementOf(operand)), b.integer(-1, 32)},
        [&](ArrayRef<Index> offsets, ArrayRef<Element> best) {
          auto [position, inside] =
              placeInWindow(b, window, shape, place, offsets);
          Num number = linearize(b, offsets, sizes).emit(b).resize(32);
          return unflatten(b.branch(
                               inside,
                               [&] {
                                 return flatten(thread.values.selectBetter(
                                     op, best, position, number));
                               },
                               [&] { return flatten(best); }),
                           best);
        });
    storeLanes(thread.workspace, item, chosen[1].value);
  });

  Dims covering;
  for (const WindowDim &dim : window)
    covering.push_back(
        countOf(source) ? llvm::divideCeilSigned(dim.size, dim.stride) : 0);
  kernel.addThreads(countOf(operand), [&](Thread &thread, const Index &item) {
    Emitter &b = thread.b;
    Coordinates own = delinearize(b, item, shape);
    Elements total = foldOver(
        b, covering, thread.values.at(op.getInitValue(), 0),
        [&](ArrayRef<Index> steps, ArrayRef<Element> sum) {
          Num covers = b.boolean(true), number = b.integer(0);
          Coordinates place;
          for (auto [dim, count, most, at, step] :
               llvm::zip(window, counts, covering, own, steps)) {
            auto [last, rest] = (at + dim.low).divide(b, dim.stride);
            Index back = Index(most - 1) - step;
            Num which = (last - back).emit(b),
                offset = (rest + back * dim.stride).emit(b);
            covers =
                covers & (which >= 0) & (which < count) & (offset < dim.size);
            number = number * dim.size + offset;
            place.push_back(Index::variable(which, count - 1));
          }
          Index from = linearize(b, place, counts);
          return Elements{guarded(
              covers,
              [&] {
                return guarded(
                    loadLanes(b, thread.workspace, from) == number.resize(32),
                    [&] {
                      return thread.values.apply(
                          op.getScatter(),
                          {sum[0], thread.values.at(source, from)}, from)[0];
                    },
                    sum[0]);
              },
              sum[0])};
        });
    thread.outputs.front().store(item, total[0]);
  });
}

} // namespace rp
