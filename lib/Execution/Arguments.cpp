// Describes a function's parameters, and converts arrays to their types.

#include "rp/Execution/Arguments.h"

#include "rp/Dialect/RP/Building.h"
#include "rp/Execution/Executable.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "llvm/Support/FormatVariadic.h"

using namespace mlir;

namespace rp {

llvm::Expected<Array> convertArray(const Array &source,
                                   RankedTensorType wanted) {
  MLIRContext *context = wanted.getContext();
  context->loadDialect<RPDialect, func::FuncDialect>();
  TensorBuilder b(UnknownLoc::get(context), context);
  OwningOpRef<ModuleOp> module = ModuleOp::create(b.getLoc());
  b.setInsertionPointToEnd(module->getBody());
  auto function =
      func::FuncOp::create(b, "main", b.getFunctionType(source.type, wanted));
  b.setInsertionPointToEnd(function.addEntryBlock());
  func::ReturnOp::create(
      b, b.convert(function.getArgument(0), wanted.getElementType()));

  llvm::Expected<Array> result = Array::allocate(wanted);
  if (!result)
    return result;
  std::unique_ptr<Executable> executable =
      Executable::compile(*module, "main", {});
  if (!executable || failed(executable->run(viewsOf(source), viewsOf(*result))))
    return llvm::createStringError("the array could not be converted");
  if (!isFloat(result->partType()))
    for (int64_t i = 0; i < source.size(); ++i)
      if (source.valueAt(i) != result->valueAt(i))
        return llvm::createStringError(
            llvm::formatv("element {0} is {1}, which {2} cannot hold", i,
                          source.elementText(i), wanted.getElementType()));
  return result;
}

SmallVector<Parameter> parametersOf(Region &body) {
  return llvm::map_to_vector(body.getArguments(), [](Value argument) {
    auto name = originLocOf(argument)->findInstanceOf<NameLoc>();
    return Parameter{cast<RankedTensorType>(argument.getType()),
                     name ? name.getName().str() : ""};
  });
}

std::string adviseOnHoistedConstants(FunctionOpInterface function) {
  int64_t count = llvm::count_if(
      llvm::seq(function.getNumArguments()), [&](unsigned number) {
        return function.getArgAttr(number, "jax.const");
      });
  if (count == 0)
    return "";
  return "; JAX has moved " + std::to_string(count) +
         " closed-over constant(s) out of the text, into the first parameters: "
         "give those too, or export with JAX_EMBEDDED_CONSTANTS_MAX_BYTES=-1";
}

} // namespace rp
