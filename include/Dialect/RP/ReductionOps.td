// The ops that apply a region of scalar ops to their elements.

defvar RP_WindowAttributes = (ins DenseI64ArrayAttr:$window_dimensions,
                                  OptionalAttr<DenseI64ArrayAttr>:$window_strides,
                                  OptionalAttr<I64ElementsAttr>:$padding);

def RP_ReduceOp : RP_RegionOp<"reduce", "Combines the elements along some dimensions",
                              [SameVariadicOperandSize, RP_Inferred]> {
  let description = [{
    A body that is one `add`, `multiply`, `maximum`, `minimum`, `and`, `or` or
    `xor` may be applied in any order, the same on every run. Every other body runs
    in index order. So does a sum or product of up to 16 floats narrower than f32;
    a longer one runs in f32, and is rounded once.
  }];
  let tensors = (ins Variadic<RP_Tensor>:$inputs, Variadic<RP_Tensor>:$init_values);
  let attributes = (ins DenseI64ArrayAttr:$dimensions);
  let hasCustomAssemblyFormat = 1;
}

def RP_ReduceWindowOp : RP_RegionOp<"reduce_window",
    "Combines the elements of each window",
    [SameVariadicOperandSize, RP_Inferred]> {
  let tensors = (ins Variadic<RP_Tensor>:$inputs, Variadic<RP_Tensor>:$init_values);
  let attributes = !con(RP_WindowAttributes,
                        (ins OptionalAttr<DenseI64ArrayAttr>:$base_dilations,
                             OptionalAttr<DenseI64ArrayAttr>:$window_dilations));
}

def RP_SelectAndScatterOp : RP_Op<"select_and_scatter",
    "Sends each source element to the one that its window selects",
    [RecursiveMemoryEffects, RP_Inferred]> {
  let tensors = (ins RP_Tensor:$operand, RP_Tensor:$source, RP_Tensor:$init_value);
  let attributes = RP_WindowAttributes;
  let regions = (region SizedRegion<1>:$select, SizedRegion<1>:$scatter);
}

def RP_ScatterOp : RP_RegionOp<"scatter",
    "Combines updates into a tensor; a window that does not fit is dropped",
    [SameVariadicOperandSize, RP_Inferred]> {
  let tensors = (ins Variadic<RP_Tensor>:$inputs, RP_IntTensor:$scatter_indices,
                     Variadic<RP_Tensor>:$updates);
  let attributes = (ins RP_ScatterDimensions:$scatter_dimension_numbers,
                        OptionalAttr<BoolAttr>:$indices_are_sorted,
                        OptionalAttr<BoolAttr>:$unique_indices);
}

def RP_MapOp : RP_RegionOp<"map", "Applies the body at each index", [RP_Inferred]> {
  let tensors = (ins Variadic<RP_Tensor>:$inputs);
  let attributes = (ins DenseI64ArrayAttr:$dimensions);
}

def RP_SortOp : RP_RegionOp<"sort",
    "Sorts the operands together along a dimension; always stable", [RP_Inferred]> {
  let tensors = (ins Variadic<RP_Tensor>:$inputs);
  let attributes = (ins DefaultValuedOptionalAttr<I64Attr, "-1">:$dimension,
                        OptionalAttr<BoolAttr>:$is_stable);
  let outputCount = "getNumOperands() / 2";
}

def RP_TopKOp : RP_Op<"top_k",
    "The k largest along the last dimension and their indices; ties keep their order",
    [Pure, RP_Inferred]> {
  let tensors = (ins RP_TensorOf<[RP_Bool, RP_Int, RP_Float]>:$operand);
  let attributes = (ins I64Attr:$k);
  let results = (outs RP_Tensor:$values, RP_IntTensor:$indices);
  let outputCount = "2";
  let assemblyFormat = [{
    `(` $operand `,` `k` `=` custom<TopCount>($k) `)` attr-dict `:` type($operand) `->`
    `(` type($values) `,` type($indices) `)`
  }];
}
