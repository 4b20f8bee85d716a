// The functions and constants that a module's kernels share.

#ifndef RP_LIB_CONVERSION_KERNELS_LIBRARY_H
#define RP_LIB_CONVERSION_KERNELS_LIBRARY_H

#include "Buffer.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"

namespace rp {

class Library {
public:
  /// `module` is any op with a table of symbols.
  explicit Library(Operation *module) : module(module), symbols(module) {}

  /// A name that begins with `stem`, and that the library has not given before.
  std::string makeName(StringRef stem);
  StringAttr insert(Operation *symbol) { return symbols.insert(symbol); }

  /// Adds an empty private function whose name begins with `name`. Its memref
  /// arguments must not overlap where they are written.
  func::FuncOp addFunction(Location loc, StringRef name, TypeRange arguments);

  /// The function of this name, which `build` fills the first time, giving what
  /// it returns.
  func::FuncOp getHelper(StringRef name, TypeRange arguments,
                         function_ref<Nums(Emitter &, Block &)> build);

  /// The host's function of this name, which takes this many i64.
  func::FuncOp getHostFunction(StringRef name, unsigned words);

  /// Read-only storage that holds `values`. With `isOnGpu`, the host's code
  /// only hands it to a GPU.
  Buffer getConstant(Emitter &b, DenseElementsAttr values,
                     bool isOnGpu = false);

  /// For each `Emitter` of its functions.
  bool convertsHalves = false;

private:
  Operation *module;
  SymbolTable symbols;
  std::array<DenseMap<Attribute, StringAttr>, 2> constants;
  llvm::StringMap<func::FuncOp> helpers;
  unsigned nextNumber = 0;
};

} // namespace rp

#endif // RP_LIB_CONVERSION_KERNELS_LIBRARY_H
