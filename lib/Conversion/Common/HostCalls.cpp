// Encodes the entries of a module's table of collectives.

#include "rp/Conversion/HostCalls.h"

#include "mlir/IR/Builders.h"

using namespace mlir;

namespace rp {

Attribute CollectiveCall::encode() const {
  Builder b(loc.getContext());
  return b.getArrayAttr({b.getI64IntegerAttr(static_cast<int64_t>(kind)),
                         LocationAttr(loc), TypeAttr::get(input),
                         TypeAttr::get(result), groups,
                         b.getI64IntegerAttr(dim), b.getStringAttr(combiner)});
}

CollectiveCall CollectiveCall::decode(Attribute entry) {
  auto fields = cast<ArrayAttr>(entry);
  auto typeAt = [&](unsigned position) {
    return cast<RankedTensorType>(cast<TypeAttr>(fields[position]).getValue());
  };
  return {static_cast<CollectiveKind>(cast<IntegerAttr>(fields[0]).getInt()),
          cast<LocationAttr>(fields[1]),
          typeAt(2),
          typeAt(3),
          cast<DenseIntElementsAttr>(fields[4]),
          cast<IntegerAttr>(fields[5]).getInt(),
          cast<StringAttr>(fields[6]).getValue()};
}

} // namespace rp
