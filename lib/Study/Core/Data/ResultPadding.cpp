// Finds which elements of a program's results are padding.

#include "ResultPadding.h"

#include "../Programs/Preparation.h"
#include "PaddingFlow.h"

using namespace mlir;

namespace rp {

PaddedElements::PaddedElements(const ArrayView &flags, int64_t width) {
  StringRef all(flags.data, flags.size());
  for (size_t end = 0, first = 0;
       (first = all.find('\1', end)) != StringRef::npos;) {
    end = std::min(all.find('\0', first), all.size());
    spans.emplace_back(first * width, end * width);
  }
}

ArrayRef<PaddedElements::Span> PaddedElements::spansIn(int64_t first,
                                                       int64_t end) const {
  auto from = llvm::partition_point(
      spans, [&](const Span &each) { return each.second <= first; });
  return ArrayRef(spans)
      .drop_front(from - spans.begin())
      .take_while([&](const Span &each) { return each.first < end; });
}

bool PaddedElements::contains(int64_t element) const {
  return !spansIn(element, element + 1).empty();
}

bool PaddedElements::splitsRows(int64_t length) const {
  return llvm::any_of(spans, [&](const Span &each) {
    return each.first % length != 0 || each.second % length != 0;
  });
}

FailureOr<Array> PaddedElements::cleared(const ArrayView &array,
                                         int64_t offset) const {
  ArrayRef<Span> own = spansIn(offset, offset + array.size());
  Array copy;
  static_cast<ArrayView &>(copy) = array;
  if (own.empty())
    return copy;
  if (failed(report(array.type.getContext(),
                    Array::allocate(array.type).moveInto(copy))))
    return failure();
  std::memcpy(copy.data, array.data, array.bytes());
  int64_t width = bytesOf(array.type.getElementType());
  for (auto [first, end] : own)
    std::fill(copy.data + std::max<int64_t>(first - offset, 0) * width,
              copy.data + std::min(end - offset, array.size()) * width, 0);
  return copy;
}

FailureOr<std::vector<PaddedElements>>
ResultPadding::find(func::FuncOp function, ArrayRef<ArrayView> inputs,
                    const Padding &padding) {
  std::vector<PaddedElements> found(function.getNumResults());
  if (llvm::all_of(padding, [](const PaddedArgument &each) {
        return PaddedElements(each.isPadding).empty();
      }))
    return found;
  Program &program = programs[layoutOf(padding)];
  if (!program.executable)
    program.executable = compileEditedCopy(function, [&](func::FuncOp copy) {
      PaddingFlow flow;
      flow.addAll(copy, padding);
      SmallVector<Value> flags;
      for (auto [number, x] : llvm::enumerate(returnedBy(copy.getBody())))
        if (flow.of(x) && !copy.getResultAttr(number, mark::cache)) {
          Value ofRows = flagsOfRows(flow.of(x));
          flags.push_back(ofRows ? ofRows : flow.of(x));
          program.results.push_back(number);
        }
      setResults(copy, flags);
    });
  if (!program.executable)
    return failure();
  FailureOr<SmallVector<Array>> flags = program.executable->allocateResults();
  if (failed(flags) || failed(program.executable->run(
                           withPadding(inputs, padding), viewsOf(*flags))))
    return failure();
  for (auto [number, each] : llvm::zip_equal(program.results, *flags))
    if (each.size() > 0)
      found[number] = PaddedElements(
          each, tensorLike(function.getResultTypes()[number]).getNumElements() /
                    each.size());
  return found;
}

} // namespace rp
