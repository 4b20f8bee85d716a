// The `rp` dialect, and the classes of its types and ops.

#ifndef RP_DIALECT_RP_RPBASE_TD
#define RP_DIALECT_RP_RPBASE_TD

include "rp/Dialect/RP/RPInterfaces.td"
include "mlir/IR/OpBase.td"
include "mlir/Interfaces/InferTypeOpInterface.td"
include "mlir/Interfaces/SideEffectInterfaces.td"

def RP_Dialect : Dialect {
  let name = "rp";
  let cppNamespace = "::rp";
  let summary = "Tensor ops that preserve every rounding";
  let description = [{
    The ops have StableHLO's names, syntax and semantics. The dialect adds
    `rp.round`, `rp.format`, `rp.quantize`, `rp.dequantize`, `rp.pack`,
    `rp.unpack`, `rp.size`, `rp.fusion`, `rp.gemm_bias`, `rp.attention` and
    `rp.copy`.

    Every op takes [symbolic sizes](#sizeattr), which rp's own kernels can run.
    Elementwise ops, dots and convolutions also take MLIR's `?`, for lowering to
    upstream dialects. `rp.reduce_precision` and `rp.round` take scalars, vectors
    and unranked tensors too.

    In each example, a comment shows the expected value, to within 0.001.
  }];
  let useDefaultAttributePrinterParser = 1;
  let hasConstantMaterializer = 1;
  // These hooks verify the attributes in Marks.h.
  let hasOperationAttrVerify = 1;
  let hasRegionArgAttrVerify = 1;
  let hasRegionResultAttrVerify = 1;
  // Folding a rounding runs the rounding emitter on constants.
  let dependentDialects = ["::mlir::arith::ArithDialect"];
}

class RP_Element<string predicate, string summary>
    : Type<CPred<"::rp::" # predicate # "($_self)">, summary>;

def RP_Bool : RP_Element<"isBool", "i1">;
def RP_Int : RP_Element<"isInteger", "integer">;
def RP_Float : RP_Element<"isFloat", "floating-point">;
def RP_Complex : RP_Element<"isComplex", "complex">;

// `shaped`, within the limits on rank and size.
class RP_Limited<Type shaped> : ConfinedType<shaped, [CPred<"::rp::isWithinLimits($_self)">],
                                             shaped.summary # " within the limits", shaped.cppType>;

class RP_TensorOf<list<Type> elements> : RP_Limited<StaticShapeTensorOf<elements>>;

class RP_DynamicOf<list<Type> elements> : RP_Limited<RankedTensorOf<elements>>;

defvar RP_Any = [RP_Bool, RP_Int, RP_Float, RP_Complex];
defvar RP_Bits = [RP_Bool, RP_Int];
defvar RP_Inexact = [RP_Float, RP_Complex];
defvar RP_Number = [RP_Int, RP_Float, RP_Complex];

def RP_Tensor : RP_TensorOf<RP_Any>;
def RP_BoolTensor : RP_TensorOf<[RP_Bool]>;
def RP_IntTensor : RP_TensorOf<[RP_Int]>;
def RP_BitsTensor : RP_TensorOf<RP_Bits>;
def RP_FloatTensor : RP_TensorOf<[RP_Float]>;
def RP_InexactTensor : RP_TensorOf<RP_Inexact>;
def RP_NumberTensor : RP_TensorOf<RP_Number>;
def RP_DynamicTensor : RP_DynamicOf<RP_Any>;

class RP_Trait<string name> : NativeOpTrait<name> { let cppNamespace = "::rp"; }

// Verifies the op by running `inferReturnTypes`, which the builders also use.
def RP_Inferred : TraitList<[InferTypeOpAdaptor, RP_Trait<"Inferred">]>;

// Each result element depends on the operands' elements at its own index.
def RP_Pointwise : RP_Trait<"Pointwise">;
// Pure, unless the op draws random bits.
def RP_MayBeStochastic : TraitList<[AlwaysSpeculatable, MemoryEffectsOpInterface,
                                    RP_Trait<"MayBeStochastic">]>;

def RP_ScalarRegions : TraitList<[DeclareOpInterfaceMethods<RP_ScalarRegionInterface>]>;

class RP_PlainOp<string mnemonic, list<Trait> traits = []>
    : Op<RP_Dialect, mnemonic, traits>;

// An op that has a twin in `lrp`, which is derived from these fields.
class RP_Op<string mnemonic, string text, list<Trait> traits = []>
    : RP_PlainOp<mnemonic, traits> {
  dag tensors = (ins);
  dag attributes = (ins);
  // A C++ expression for the number of the twin's operands that are outputs.
  code outputCount = "1";

  let summary = text;
  let arguments = !con(tensors, attributes);
  let results = (outs RP_Tensor:$result);
}

// An op with a result for each value that its first region returns.
class RP_RegionOp<string mnemonic, string text, list<Trait> traits = []>
    : RP_Op<mnemonic, text, !listconcat([RecursiveMemoryEffects], traits)> {
  let results = (outs Variadic<RP_Tensor>:$results);
  let regions = (region SizedRegion<1>:$body);
  let outputCount = "::rp::lrp::countReturned(*this)";
}

#endif // RP_DIALECT_RP_RPBASE_TD
