// Builds y = round(x * x) from rp ops, compiles it, and runs it on four
// numbers.

#include "Dialect/RP/RPOps.h"
#include "Execution/Executable.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"

using namespace mlir;

int main() {
  DialectRegistry registry;
  rp::registerDialects(registry);
  MLIRContext context(registry);
  context.loadAllAvailableDialects();

  ImplicitLocOpBuilder b(UnknownLoc::get(&context), &context);
  OwningOpRef<ModuleOp> module = ModuleOp::create(b.getLoc());
  auto type = RankedTensorType::get({4}, b.getF32Type());
  b.setInsertionPointToEnd(module->getBody());
  auto function =
      func::FuncOp::create(b, "main", b.getFunctionType(type, type));
  b.setInsertionPointToEnd(function.addEntryBlock());
  Value x = function.getArgument(0);
  Value y = rp::RoundOp::create(
      b, rp::MultiplyOp::create(b, x, x),
      llvm::cantFail(rp::Format::parse("f8E4M3FN+saturate")));
  func::ReturnOp::create(b, y);

  std::unique_ptr<rp::Executable> executable =
      rp::Executable::compile(*module, "main", {});
  std::array<float, 4> input{0.3F, 3, 5, 100}, output{};
  rp::ArrayView in{type, reinterpret_cast<char *>(input.data())},
      out{type, reinterpret_cast<char *>(output.data())};
  if (!executable || failed(executable->run(in, out)))
    return 1;
  out.print(llvm::outs());
}
