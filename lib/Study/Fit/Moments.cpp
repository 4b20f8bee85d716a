// Sums over the tokens of a layer's inputs.

#include "Moments.h"

using namespace mlir;

namespace rp {
namespace {

constexpr int64_t chunkRows = 1024;
/// A Hessian is cut into strips of about this many columns, so that little more
/// than one triangle is computed.
constexpr int64_t stripColumns = 256, mostStrips = 6;

bool isZero(ArrayRef<char> bytes) {
  return llvm::all_of(bytes, [](char byte) { return byte == 0; });
}

/// X' X, with any value above the diagonal.
Tensor lowerProducts(const Tensor &x) {
  int64_t size = x.size(1), step = static_cast<int64_t>(llvm::alignTo(
                                std::max(stripColumns, size / mostStrips), 64));
  Tensors strips;
  for (int64_t start = 0; start < size; start += step) {
    int64_t end = std::min(start + step, size);
    strips.push_back(
        dot(x.slice(1, start, end), 0, x.slice(1, 0, end), 0, 0).pad(1, size));
  }
  return algorithms::concatenate(0, strips);
}

} // namespace

LogicalResult Moments::add(const Observation &observation) {
  SmallVector<ArrayView> views{observation.input, observation.idealInput};
  llvm::erase_if(views, [](const ArrayView &view) { return !view.type; });
  int64_t rows = observation.input.size() / columns;
  for (const ArrayView &view : ArrayRef(views).drop_front(chunks.size())) {
    FailureOr<Array> chunk = routines.zeros({chunkRows, view.size() / rows},
                                            view.type.getElementType());
    if (failed(chunk))
      return failure();
    chunks.push_back(*chunk);
  }
  for (int64_t row = 0; row < rows; ++row) {
    auto rowOf = [&](size_t view) {
      int64_t bytes = views[view].bytes() / rows;
      return ArrayRef(views[view].data + row * bytes, bytes);
    };
    if ((observation.isPadding.type && observation.isPadding.data[row]) ||
        isZero(rowOf(0)))
      continue;
    for (auto [view, chunk] : llvm::enumerate(chunks)) {
      // The unquantized model may have sent this token to another expert.
      ArrayRef<char> bytes = rowOf(view == 1 && isZero(rowOf(1)) ? 0 : view);
      llvm::copy(bytes, chunk.data + filled * std::ssize(bytes));
    }
    ++tokens;
    if (++filled == chunkRows && failed(addChunk()))
      return failure();
  }
  return success();
}

LogicalResult Moments::addChunk() {
  for (const Array &chunk : chunks)
    std::fill(chunk.data + chunk.bytes() / chunkRows * filled,
              chunk.data + chunk.bytes(), 0);
  filled = 0;
  if (!squares.type) {
    FailureOr<Array> none = routines.zeros({1, columns});
    if (failed(none))
      return failure();
    magnitudes = squares = lows = highs = *none;
  }
  FailureOr<Arrays> sums = routines.run(
      "columns", {chunks[0], magnitudes, squares, lows, highs},
      [](ArrayRef<Tensor> given) {
        Tensor x = inF32(given[0]), zero = x.like(0);
        return Tensors{given[1] + algorithms::sum(abs(x), 0),
                       given[2] + algorithms::sum(x * x, 0),
                       min(given[3], -algorithms::greatest(max(-x, zero), 0)),
                       max(given[4], algorithms::greatest(max(x, zero), 0))};
      });
  if (failed(sums))
    return failure();
  std::tie(magnitudes, squares, lows, highs) =
      std::tie((*sums)[0], (*sums)[1], (*sums)[2], (*sums)[3]);
  return weight.type ? addProducts() : success();
}

LogicalResult Moments::addProducts() {
  int64_t outputs = weight.type.getDimSize(0);
  isDriftOfInputs = columns < 2 * outputs;
  if (!hessian.type) {
    FailureOr<Array> square = routines.zeros({columns, columns}),
                     other = routines.zeros(
                         {columns, isDriftOfInputs ? columns : outputs});
    if (failed(square) || failed(other))
      return failure();
    hessian = *square, drift = *other;
  }
  SmallVector<ArrayView> inputs{hessian, drift, weight};
  llvm::append_range(inputs, chunks);
  FailureOr<Arrays> sums =
      routines.run("products", inputs, [&](ArrayRef<Tensor> given) {
        Tensor x = inF32(given[3]), lack = inF32(given[4]) - x;
        if (!isDriftOfInputs)
          lack = dot(lack, 1, given[2], 1, 0);
        return Tensors{given[0] + lowerProducts(x),
                       given[1] + dot(x, 0, lack, 0, 0)};
      });
  if (failed(sums))
    return failure();
  hessian = (*sums)[0], drift = (*sums)[1];
  return success();
}

LogicalResult Moments::finish() {
  if (filled > 0 && failed(addChunk()))
    return failure();
  chunks.clear();
  return success();
}

} // namespace rp
