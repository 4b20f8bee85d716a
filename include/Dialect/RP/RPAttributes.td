// The attributes of `rp` ops.

#ifndef RP_DIALECT_RP_RPATTRIBUTES_TD
#define RP_DIALECT_RP_RPATTRIBUTES_TD

include "rp/Dialect/RP/RPBase.td"
include "mlir/IR/AttrTypeBase.td"
include "mlir/IR/EnumAttr.td"

class RP_Enum<string name, string summary, list<string> cases>
    : I32Enum<name, summary,
              !foreach(i, !range(cases), I32EnumCase<cases[i], i>)> {
  let cppNamespace = "::rp";
}

def RP_Direction : RP_Enum<"Direction", "comparison direction",
                           ["EQ", "NE", "GE", "GT", "LE", "LT"]>;
def RP_DirectionAttr : EnumAttr<RP_Dialect, RP_Direction, "comparison_direction">;

def RP_Ordering : RP_Enum<"Ordering", "comparison type",
                          ["NOTYPE", "FLOAT", "TOTALORDER", "SIGNED", "UNSIGNED"]>;
def RP_OrderingAttr : EnumAttr<RP_Dialect, RP_Ordering, "comparison_type">;

def RP_Precision : RP_Enum<"Precision", "precision tag",
                           ["DEFAULT", "HIGH", "HIGHEST"]>;
def RP_PrecisionAttr : EnumAttr<RP_Dialect, RP_Precision, "precision"> {
  let assemblyFormat = "custom<PrecisionTag>($value)";
}
def RP_PrecisionConfig : TypedArrayAttrBase<RP_PrecisionAttr, "precision tags">;

def RP_Arithmetic : RP_Enum<"Arithmetic", "an op whose exact result can be rounded",
                            ["none", "add", "subtract", "multiply", "divide", "sqrt", "fma"]>;
def RP_ArithmeticAttr : EnumAttr<RP_Dialect, RP_Arithmetic, "arithmetic">;

class RP_Attr<string name, string attrMnemonic> : AttrDef<RP_Dialect, name> {
  let mnemonic = attrMnemonic;
  let assemblyFormat = "`<` struct(params) `>`";
}

def RP_FormatAttr : AttrDef<RP_Dialect, "Format"> {
  let mnemonic = "format";
  let summary = "A number format, with its rounding mode";
  let description = [{
    The format is spelled as on the command line, and is parsed when the
    attribute is created. Ops also accept the spelling as a plain string.

    ```mlir
    %x = rp.constant dense<[1.0, 256.0]> : tensor<2xf32>
    %r = rp.dot %x, %x {accumulate = #rp.format<"bf16+up">} : (tensor<2xf32>, tensor<2xf32>) -> tensor<f32>
    // %r = dense<66048.0> : tensor<f32>
    ```
  }];
  let parameters = (ins StringRefParameter<"the usual spelling">:$spelling,
                        AttrParameter<"::rp::Format", "", "const ::rp::Format &">:$value);
  let builders = [AttrBuilder<(ins "const ::rp::Format &":$format)>];
  let skipDefaultBuilders = 1;
  let hasCustomAssemblyFormat = 1;
  let genVerifyDecl = 1;
}

// Version 1 of the text form may spell a format or a tensor core as a string.
def RP_Format : AnyAttrOf<[RP_FormatAttr, StrAttr], "a format"> {
  let returnType = "::rp::FormatAttr";
  let convertFromStorage = "::llvm::cast<::rp::FormatAttr>(::rp::parseIfString($_self))";
  let constBuilderCall = "$0";
}

def RP_TensorCoreAttr : AttrDef<RP_Dialect, "TensorCore"> {
  let mnemonic = "tensor_core";
  let summary = "A device whose tensor cores sum a contraction";
  let description = [{
    The device is spelled as on the command line, and `accumulate` also accepts
    the spelling as a plain string. `operands` are the formats that the two
    operands are rounded to, and they select the device's unit. If they are
    omitted, `--rp-assign-units` infers them.

    ```mlir
    %x = rp.constant dense<[128.0, 1.0, 1.0]> : tensor<3xf32>
    %r = rp.dot %x, %x {accumulate = #rp.tensor_core<"h100", operands = "f8E4M3FN" by "f8E4M3FN">}
        : (tensor<3xf32>, tensor<3xf32>) -> tensor<f32>
    // %r = dense<16384.0> : tensor<f32>
    ```
  }];
  let parameters = (ins StringRefParameter<"the device and its options">:$spelling,
                        StringRefParameter<"a scalar format, or nothing", "\"\"">:$lhs,
                        StringRefParameter<"a scalar format, or nothing", "\"\"">:$rhs);
  let assemblyFormat = "`<` $spelling (`,` `operands` `=` $lhs^ `by` $rhs)? `>`";
  let genVerifyDecl = 1;
  let extraClassDeclaration = [{
    static TensorCoreAttr get(::mlir::MLIRContext *context, const TensorCore &core) {
      return get(context, core.str(), "", "");
    }
    TensorCore getValue() const;
    bool hasOperands() const { return !getLhs().empty(); }
  }];
}

def RP_Accumulator : AnyAttrOf<[RP_FormatAttr, RP_TensorCoreAttr, StrAttr], "a format or a tensor core"> {
  let convertFromStorage = "::rp::parseAccumulate($_self)";
}

def RP_ContractionMethod : RP_Enum<"ContractionMethod", "how a contraction is computed",
                                   ["direct", "packed", "gemm", "panels", "reduction", "real_parts"]>;

def RP_PlanAttr : RP_Attr<"Plan", "plan"> {
  let summary = "The resolved arithmetic of a contraction, and how it is computed";
  let description = [{
    `--rp-plan-contractions` puts this in place of a contraction's precision tags,
    algorithm and accumulator. Each operand may be split into pieces of a format.
    Piece i of `lhs` is multiplied by piece j of `rhs` where i + j < `depth`, and
    the products are added in `sum_type`. `accumulate` is as on `rp.dot`.

    | `method` | The contraction is computed |
    |---|---|
    | `direct` | By a loop, with one sum in each vector lane |
    | `packed` | In register tiles, from packed blocks of the operands |
    | `gemm` | As `packed`, or by the runtime's f32 kernel if nothing is fused into it |
    | `panels` | As `packed`, from a right operand that is already packed as `[panel, depth, column]` |
    | `reduction` | As a product and a row reduction, once `--rp-split-sums` has rewritten it |
    | `real_parts` | As four real contractions, once `--rp-split-sums` has rewritten it |

    The first four methods give the same bits. The last two have their own order
    of summation, which docs/semantics.md gives.

    ```mlir
    %x = rp.constant dense<[257.0, 1.0]> : tensor<2xf32>
    %r = rp.dot_general %x, %x, contracting_dims = [0] x [0]
        {plan = #rp.plan<method = direct, sum_type = f32, lhs = <"bf16">>}
        : (tensor<2xf32>, tensor<2xf32>) -> tensor<f32>
    // %r = dense<65793.0> : tensor<f32>
    ```
  }];
  let parameters = (ins
      EnumParameter<RP_ContractionMethod>:$method,
      AttrParameter<"::mlir::Type", "the element type of the sum">:$sum_type,
      OptionalParameter<"FormatAttr", "the float format of the left operand's pieces; by default none">:$lhs,
      DefaultValuedParameter<"int", "1", "1, the default, to 3">:$lhs_pieces,
      OptionalParameter<"FormatAttr", "the same for the right operand">:$rhs,
      DefaultValuedParameter<"int", "1", "1, the default, to 3">:$rhs_pieces,
      DefaultValuedParameter<"int", "1", "from the larger count of pieces to their sum less 1">:$depth,
      OptionalParameter<"::mlir::Attribute", "a format, or a tensor core with its operands">:$accumulate);
  let genVerifyDecl = 1;
}

def RP_Dims : OptionalArrayRefParameter<"int64_t"> {
  let parser = "::rp::parseDims($_parser)";
  let printer = "::rp::printDims($_printer, $_self)";
}
def RP_Dim : DefaultValuedParameter<"int64_t", "0">;

def RP_DotDimensions : RP_Attr<"DotDimensions", "dot"> {
  let parameters = (ins RP_Dims:$lhs_batching_dimensions,
                        RP_Dims:$rhs_batching_dimensions,
                        RP_Dims:$lhs_contracting_dimensions,
                        RP_Dims:$rhs_contracting_dimensions);
}

def RP_DotAlgorithm : RP_Attr<"DotAlgorithm", "dot_algorithm"> {
  let parameters = (ins "::mlir::Type":$lhs_precision_type,
                        "::mlir::Type":$rhs_precision_type,
                        "::mlir::Type":$accumulation_type,
                        "int64_t":$lhs_component_count,
                        "int64_t":$rhs_component_count,
                        "int64_t":$num_primitive_operations,
                        "bool":$allow_imprecise_accumulation);
  let genVerifyDecl = 1;
}

// Each list maps roles to dimensions: first the two roles that have letters,
// then the spatial roles in order.
def RP_ConvDimensions : RP_Attr<"ConvDimensions", "conv"> {
  let parameters = (ins ArrayRefParameter<"int64_t", "b, f, 0, 1, ...">:$input,
                        ArrayRefParameter<"int64_t", "i, o, 0, 1, ...">:$kernel,
                        ArrayRefParameter<"int64_t", "b, f, 0, 1, ...">:$output);
  let assemblyFormat = ?;
  let hasCustomAssemblyFormat = 1;
}

def RP_GatherDimensions : RP_Attr<"GatherDimensions", "gather"> {
  let parameters = (ins RP_Dims:$offset_dims, RP_Dims:$collapsed_slice_dims,
                        RP_Dims:$operand_batching_dims,
                        RP_Dims:$start_indices_batching_dims,
                        RP_Dims:$start_index_map, RP_Dim:$index_vector_dim);
}

def RP_ScatterDimensions : RP_Attr<"ScatterDimensions", "scatter"> {
  let parameters = (ins RP_Dims:$update_window_dims,
                        RP_Dims:$inserted_window_dims,
                        RP_Dims:$input_batching_dims,
                        RP_Dims:$scatter_indices_batching_dims,
                        RP_Dims:$scatter_dims_to_operand_dims,
                        RP_Dim:$index_vector_dim);
}

def RP_SizeAttr : RP_Attr<"Size", "size"> {
  let summary = "A size that is known only when the program runs";
  let description = [{
    A module lists its symbolic sizes in the attribute `rp.sizes`. Each has a
    `stand_in`: a prime that takes its place in types. A dimension that is a
    multiple of stand-ins is that multiple of their sizes, so the shapes below
    are n x 4 and 4n. No static dimension may be a multiple of a stand-in.

    ```
    module attributes {rp.sizes = [#rp.size<name = "n", stand_in = 521, most = 4096>]} {
      func.func @main(%x: tensor<521x4xf32>) -> tensor<2084xf32> {
        %r = rp.reshape %x : (tensor<521x4xf32>) -> tensor<2084xf32>
        return %r : tensor<2084xf32>
      }
    }
    ```

    A call gives each size that has no `value`. The others are computed from the
    sizes before them, which are the symbols of that map. Each size must lie from
    `least` to `most`; one without a stand-in is only such a condition. The
    kernels are tuned for the `typical` size.
  }];
  let parameters = (ins OptionalParameter<"::mlir::StringAttr">:$name,
                        DefaultValuedParameter<"int64_t", "0">:$stand_in,
                        OptionalParameter<"::mlir::AffineMapAttr">:$value,
                        DefaultValuedParameter<"int64_t", "1">:$least,
                        DefaultValuedParameter<"int64_t", "INT32_MAX">:$most,
                        DefaultValuedParameter<"int64_t", "256">:$typical);
}

def RP_ChannelHandle : RP_Attr<"ChannelHandle", "channel_handle"> {
  let parameters = (ins "int64_t":$handle, "int64_t":$type);
}

#endif // RP_DIALECT_RP_RPATTRIBUTES_TD
