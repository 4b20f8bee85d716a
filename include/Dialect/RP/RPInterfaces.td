// The traits and interfaces that passes query instead of matching op names.

#ifndef RP_DIALECT_RP_RPINTERFACES_TD
#define RP_DIALECT_RP_RPINTERFACES_TD

include "mlir/IR/OpBase.td"

// Dialect/RP/Traits.h says what each of these means.
class RP_Marker<string name> : NativeOpTrait<name> { let cppNamespace = "::rp::trait"; }
def RP_Cheap : RP_Marker<"Cheap">;
def RP_Chlo : RP_Marker<"Chlo">;
def RP_Collective : RP_Marker<"Collective">;
def RP_Combining : RP_Marker<"Combining">;
def RP_ControlFlow : RP_Marker<"ControlFlow">;
def RP_Decoding : RP_Marker<"Decoding">;
def RP_MovesOnly : RP_Marker<"MovesOnly">;
def RP_Native : RP_Marker<"Native">;
def RP_Transcendental : RP_Marker<"Transcendental">;
def RP_Update : RP_Marker<"Update">;

class RP_Interface<string name, string text> : OpInterface<name> {
  let cppNamespace = "::rp";
  let description = text;
}

def RP_ViewInterface : RP_Interface<"ViewOpInterface",
    "The result is a strided view of the first operand's row-major elements."> {
  let methods = [
    InterfaceMethod<"The stride in the operand for each dimension of the result.",
                    "::rp::Dims", "getViewStrides">];
}

def RP_ContractionInterface : RP_Interface<"ContractionOpInterface",
    "A sum of products of the first two operands' elements."> {
  let methods = [InterfaceMethod<"The op as a batch of matrix products.",
                                 "::rp::MatrixSizes", "getMatrixSizes">];
}

def RP_RoundingInterface : RP_Interface<"RoundingOpInterface",
    "Rounds the first operand to a format, and keeps its type."> {
  let methods = [InterfaceMethod<"The format, unless it is chosen at run time.",
                                 "std::optional<::rp::Format>", "getStaticFormat">];
}

def RP_ScalarRegionInterface : RP_Interface<"ScalarRegionOpInterface",
    "The op's regions take single elements, as tensors of rank 0."> {
  let methods = [InterfaceMethod<"An estimate of how many times the region with this index runs.",
                                 "int64_t", "countRuns", (ins "unsigned":$region)>];
}

#endif // RP_DIALECT_RP_RPINTERFACES_TD
