// Builds the twins of `rp` ops, and their buffers.

#ifndef RP_LIB_CONVERSION_RPTOLRP_BUFFERIZER_H
#define RP_LIB_CONVERSION_RPTOLRP_BUFFERIZER_H

#include "rp/Dialect/LRP/LRPOps.h"

namespace rp {

MemRefType bufferTypeFor(Type tensor);

/// The output that holds an argument with these attributes, if it is updated in
/// place; or null. Fails unless that output exists and has the same type.
FailureOr<Value> findUpdate(mlir::DictionaryAttr attributes, Type type,
                            ValueRange outputs);

/// Builds the twins of `rp` ops. Every result gets its own buffer, and control
/// flow copies each value that it passes on. A subclass supplies the buffers of
/// the operands.
class Bufferizer {
public:
  explicit Bufferizer(MLIRContext *context)
      : b(UnknownLoc::get(context), context) {}
  virtual ~Bufferizer() = default;

  /// Appends the twins of the ops in `from` to `to`. `arguments` are the
  /// buffers of the block's arguments, and its returned values are copied to
  /// `results`.
  LogicalResult convert(Block &from, Block &to, ValueRange arguments,
                        ValueRange results);

protected:
  /// Builds the op's twin, and returns the buffers of its results.
  FailureOr<SmallVector<Value>> convert(Operation *op);

  /// A row-major buffer that holds `tensor`.
  virtual Value bufferOf(Value tensor) = 0;
  virtual Value allocate(MemRefType type) = 0;
  /// Appends the twins of the ops in `from`, except its terminator.
  virtual LogicalResult convertBody(Block &from, ValueRange arguments) = 0;

  ImplicitLocOpBuilder b;

private:
  SmallVector<Value> buffersOf(ValueRange tensors);
  void copy(Value source, Value target);
  LogicalResult convertRegion(Region &from, Region &to, ValueRange arguments,
                              ValueRange results);
};

} // namespace rp

#endif // RP_LIB_CONVERSION_RPTOLRP_BUFFERIZER_H
