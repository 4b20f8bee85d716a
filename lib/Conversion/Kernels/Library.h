// The functions and constants that a module's kernels share.

#ifndef RP_LIB_CONVERSION_KERNELS_LIBRARY_H
#define RP_LIB_CONVERSION_KERNELS_LIBRARY_H

#include "Buffer.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "rp/Dialect/RP/Sizes.h"

namespace rp {

class Library {
public:
  /// `module` is any op with a symbol table.
  explicit Library(Operation *module)
      : sizes(module), module(module), symbols(module) {}

  /// Returns a new, unique name that begins with `stem`.
  std::string makeName(StringRef stem);
  StringAttr insert(Operation *symbol) { return symbols.insert(symbol); }

  /// Adds an empty private function whose name begins with `name`. Its memref
  /// arguments must not overlap where they are written.
  func::FuncOp addFunction(Location loc, StringRef name, TypeRange arguments);

  /// Returns the function of this name. On the first request, `build` emits its
  /// body and returns its results.
  func::FuncOp getHelper(StringRef name, TypeRange arguments,
                         function_ref<Nums(Emitter &, Block &)> build);

  /// Declares the host function of this name, which takes `words` i64
  /// arguments.
  func::FuncOp getHostFunction(StringRef name, unsigned words);

  /// Read-only storage that holds `values`. With `isOnGpu`, host code only
  /// passes its address to a GPU.
  Buffer getConstant(Emitter &b, DenseElementsAttr values,
                     bool isOnGpu = false);

  /// For the emitters of the library's functions.
  CpuHints hints;
  const Sizes sizes;

private:
  Operation *module;
  SymbolTable symbols;
  std::array<DenseMap<Attribute, StringAttr>, 2> constants;
  llvm::StringMap<func::FuncOp> helpers;
  unsigned nextNumber = 0;
};

} // namespace rp

#endif // RP_LIB_CONVERSION_KERNELS_LIBRARY_H
