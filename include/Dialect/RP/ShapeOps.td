// The ops that make or move elements without computing on them.

def RP_ConstantOp : RP_Op<"constant", "A literal tensor",
    [Pure, ConstantLike, AllTypesMatch<["value", "result"]>]> {
  let attributes = (ins ElementsAttr:$value);
  let assemblyFormat = "attr-dict $value";
  let hasFolder = 1;
  let hasVerifier = 1;
}

def RP_IotaOp : RP_Op<"iota", "Each element's index along one dimension", [Pure]> {
  let attributes = (ins I64Attr:$iota_dimension);
  let assemblyFormat = "`dim` `=` $iota_dimension attr-dict `:` type($result)";
  let hasVerifier = 1;
}

class RP_MovingOp<string mnemonic, string text, string syntax,
                  list<Trait> traits = [RP_Inferred]>
    : RP_Op<mnemonic, text, !listconcat([Pure], traits)> {
  let tensors = (ins RP_Tensor:$operand);
  let assemblyFormat = syntax # " attr-dict `:` functional-type(operands, results)";
}

def RP_BroadcastInDimOp : RP_MovingOp<"broadcast_in_dim",
    "Repeats the operand along new or unit dimensions",
    "$operand `,` `dims` `=` $broadcast_dimensions", [SameOperandsAndResultElementType]> {
  let attributes = (ins DenseI64ArrayAttr:$broadcast_dimensions);
  let hasVerifier = 1;
  let hasFolder = 1;
}

def RP_ReshapeOp : RP_MovingOp<"reshape", "The same elements in another shape",
    "$operand", [SameOperandsAndResultElementType]> {
  let hasVerifier = 1;
  let hasFolder = 1;
}

def RP_TransposeOp : RP_MovingOp<"transpose", "Permutes the dimensions",
    "$operand `,` `dims` `=` $permutation"> {
  let attributes = (ins DenseI64ArrayAttr:$permutation);
  let hasFolder = 1;
}

def RP_SliceOp : RP_MovingOp<"slice", "A strided part of the operand",
    "$operand custom<Ranges>($start_indices, $limit_indices, $strides)"> {
  let attributes = (ins DenseI64ArrayAttr:$start_indices,
                        DenseI64ArrayAttr:$limit_indices, DenseI64ArrayAttr:$strides);
  let hasFolder = 1;
}

def RP_ReverseOp : RP_MovingOp<"reverse", "Reverses some dimensions", ""> {
  let attributes = (ins DenseI64ArrayAttr:$dimensions);
  let assemblyFormat = [{
    $operand `,` `dims` `=` $dimensions attr-dict `:`
    custom<SameType>(type($operand), type($result))
  }];
}

def RP_ConcatenateOp : RP_MovingOp<"concatenate", "Joins tensors along a dimension",
    "custom<OperandsThenComma>($inputs) `dim` `=` $dimension"> {
  let tensors = (ins Variadic<RP_Tensor>:$inputs);
  let attributes = (ins I64Attr:$dimension);
}

def RP_PadOp : RP_MovingOp<"pad", "Pads around and between elements; negative edges cut",
    "$operand `,` $padding_value `,` `low` `=` $edge_padding_low `,` `high` `=` "
    "$edge_padding_high `,` `interior` `=` $interior_padding"> {
  let tensors = (ins RP_Tensor:$operand, RP_Tensor:$padding_value);
  let attributes = (ins DenseI64ArrayAttr:$edge_padding_low,
                        DenseI64ArrayAttr:$edge_padding_high,
                        DenseI64ArrayAttr:$interior_padding);
  let hasFolder = 1;
}

def RP_DynamicSliceOp : RP_MovingOp<"dynamic_slice",
    "A part whose start is computed, and clamped to fit",
    "$operand `,` custom<OperandsThenComma>($start_indices) `sizes` `=` $slice_sizes"> {
  let tensors = (ins RP_Tensor:$operand, Variadic<RP_IntTensor>:$start_indices);
  let attributes = (ins DenseI64ArrayAttr:$slice_sizes);
}

def RP_DynamicUpdateSliceOp : RP_MovingOp<"dynamic_update_slice",
    "Replaces a part whose start is computed, and clamped to fit", "operands"> {
  let tensors = (ins RP_Tensor:$operand, RP_Tensor:$update,
                     Variadic<RP_IntTensor>:$start_indices);
}

def RP_GatherOp : RP_MovingOp<"gather", "Slices at many starts, each clamped to fit", ""> {
  let tensors = (ins RP_Tensor:$operand, RP_IntTensor:$start_indices);
  let attributes = (ins RP_GatherDimensions:$dimension_numbers,
                        DenseI64ArrayAttr:$slice_sizes,
                        OptionalAttr<BoolAttr>:$indices_are_sorted);
  let assemblyFormat = ?;
}

def RP_OptimizationBarrierOp : RP_Op<"optimization_barrier",
    "The operands, hidden from folding and fusion", [Pure, RP_Inferred]> {
  let tensors = (ins Variadic<RP_Tensor>:$inputs);
  let results = (outs Variadic<RP_Tensor>:$results);
  let outputCount = "getNumOperands() / 2";
  let assemblyFormat = "attr-dict ($inputs^ `:` type($inputs)):(`(` `)`)?";
}
