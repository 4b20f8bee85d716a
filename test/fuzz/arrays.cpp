// Any bytes are refused, or else give arrays whose elements can all be read.

#include "Quiet.h"

#include "mlir/IR/Builders.h"
#include "rp/Execution/Arguments.h"

// NOLINTNEXTLINE(readability-identifier-naming): libFuzzer names it.
extern "C" int LLVMFuzzerTestOneInput(const char *data, size_t size) {
  mlir::Builder b(quietContext());
  auto file = llvm::MemoryBuffer::getMemBuffer(
      {data, size}, "", /*RequiresNullTerminator=*/false);
  for (mlir::Type element :
       {mlir::Type(b.getF32Type()), mlir::Type(b.getBF16Type()),
        mlir::Type(b.getI1Type())}) {
    std::array<rp::Parameter, 2> parameters{
        {{mlir::RankedTensorType::get({2, 3}, element), "params['w']"},
         {mlir::RankedTensorType::get({}, element), ""}}};
    // A cast compiles, which takes as long as a thousand reads.
    rp::ArgumentReader reader(parameters,
                              size % 64 == 1 ? rp::convertArray : nullptr);
    llvm::consumeError(reader.read(*file));
    for (const rp::Array &array : reader.arguments)
      array.print(llvm::nulls());
  }
  return 0;
}
