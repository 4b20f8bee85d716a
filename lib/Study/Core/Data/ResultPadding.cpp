// Finds which elements of a program's results are padding.

#include "ResultPadding.h"

#include "../Programs/Preparation.h"
#include "PaddingFlow.h"

using namespace mlir;

namespace rp {

PaddedElements::PaddedElements(const ArrayView &flags) {
  StringRef all(flags.data, flags.size());
  for (size_t end = 0, first = 0;
       (first = all.find('\1', end)) != StringRef::npos;) {
    end = std::min(all.find('\0', first), all.size());
    spans.emplace_back(first, end);
  }
}

bool PaddedElements::contains(int64_t element) const {
  auto span = llvm::partition_point(
      spans, [&](const auto &each) { return each.second <= element; });
  return span != spans.end() && span->first <= element;
}

FailureOr<Array> PaddedElements::cleared(const ArrayView &array) const {
  Array copy;
  static_cast<ArrayView &>(copy) = array;
  if (empty())
    return copy;
  if (failed(report(array.type.getContext(),
                    Array::allocate(array.type).moveInto(copy))))
    return failure();
  std::memcpy(copy.data, array.data, array.bytes());
  int64_t width = bytesOf(array.type.getElementType());
  for (auto [first, end] : spans)
    std::memset(copy.data + first * width, 0, (end - first) * width);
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
          flags.push_back(flow.of(x));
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
    found[number] = PaddedElements(each);
  return found;
}

} // namespace rp
