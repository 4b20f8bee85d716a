// The ops that make or move elements without computing on them.

def RP_ConstantOp : RP_Op<"constant", "A literal tensor",
    [Pure, ConstantLike, AllTypesMatch<["value", "result"]>]> {
  let description = [{
    The elements are written out as `dense<...>`. A single element is a splat.

    ```mlir
    %r = rp.constant dense<1.5> : tensor<2xbf16>
    // %r = dense<[1.5, 1.5]> : tensor<2xbf16>
    ```
  }];
  let attributes = (ins ElementsAttr:$value);
  let assemblyFormat = "attr-dict $value";
  let hasFolder = 1;
  let hasVerifier = 1;
}

def RP_IotaOp : RP_Op<"iota", "Each element's index along one dimension", [Pure]> {
  let description = [{
    The index is converted to the element type, as by `rp.convert`.

    ```mlir
    %r = rp.iota dim = 1 : tensor<2x3xi32>
    // %r = dense<[[0, 1, 2], [0, 1, 2]]> : tensor<2x3xi32>
    ```
  }];
  let attributes = (ins I64Attr:$iota_dimension);
  let assemblyFormat = "`dim` `=` $iota_dimension attr-dict `:` type($result)";
  let hasVerifier = 1;
}

def RP_SizeOp : RP_Op<"size", "The value of a size", [Pure]> {
  let description = [{
    The number is read as a dimension is. So in a module with
    [symbolic sizes](#sizeattr), a multiple of a stand-in gives that multiple of
    the size.

    ```mlir
    %r = rp.size 12 : tensor<i64>
    // %r = dense<12> : tensor<i64>
    ```
  }];
  let attributes = (ins I64Attr:$number);
  let results = (outs RP_Limited<0DTensorOf<[I64]>>:$result);
  let assemblyFormat = "$number attr-dict `:` type($result)";
}

class RP_MovingOp<string mnemonic, string text, string syntax,
                  list<Trait> traits = [RP_Inferred]>
    : RP_Op<mnemonic, text, !listconcat([Pure, RP_MovesOnly], traits)> {
  let tensors = (ins RP_Tensor:$operand);
  let assemblyFormat = syntax # " attr-dict `:` functional-type(operands, results)";
}

def RP_View : DeclareOpInterfaceMethods<RP_ViewInterface>;

def RP_BroadcastInDimOp : RP_MovingOp<"broadcast_in_dim",
    "Repeats the operand along new or unit dimensions",
    "$operand `,` `dims` `=` $broadcast_dimensions", [RP_View, SameOperandsAndResultElementType]> {
  let description = [{
    `dims` maps each dimension of the operand to a dimension of the result.

    ```mlir
    %x = rp.constant dense<[1, 2]> : tensor<2xi32>
    %r = rp.broadcast_in_dim %x, dims = [0] : (tensor<2xi32>) -> tensor<2x3xi32>
    // %r = dense<[[1, 1, 1], [2, 2, 2]]> : tensor<2x3xi32>
    ```
  }];
  let hasCanonicalizeMethod = 1;
  let attributes = (ins DenseI64ArrayAttr:$broadcast_dimensions);
  let hasVerifier = 1;
  let hasFolder = 1;
}

def RP_ReshapeOp : RP_MovingOp<"reshape", "The same elements in another shape",
    "$operand", [RP_View, SameOperandsAndResultElementType]> {
  let description = [{
    The elements keep their row-major order.

    ```mlir
    %x = rp.constant dense<[[1, 2, 3], [4, 5, 6]]> : tensor<2x3xi32>
    %r = rp.reshape %x : (tensor<2x3xi32>) -> tensor<3x2xi32>
    // %r = dense<[[1, 2], [3, 4], [5, 6]]> : tensor<3x2xi32>
    ```
  }];
  let hasVerifier = 1;
  let hasFolder = 1;
}

def RP_TransposeOp : RP_MovingOp<"transpose", "Permutes the dimensions",
    "$operand `,` `dims` `=` $permutation", [RP_View, RP_Inferred]> {
  let description = [{
    Dimension i of the result is dimension `dims[i]` of the operand.

    ```mlir
    %x = rp.constant dense<[[1, 2, 3], [4, 5, 6]]> : tensor<2x3xi32>
    %r = rp.transpose %x, dims = [1, 0] : (tensor<2x3xi32>) -> tensor<3x2xi32>
    // %r = dense<[[1, 4], [2, 5], [3, 6]]> : tensor<3x2xi32>
    ```
  }];
  let hasCanonicalizeMethod = 1;
  let attributes = (ins DenseI64ArrayAttr:$permutation);
  let hasFolder = 1;
}

def RP_SliceOp : RP_MovingOp<"slice", "A strided slice of the operand",
    "$operand custom<Ranges>($start_indices, $limit_indices, $strides)",
    [RP_View, RP_Inferred]> {
  let description = [{
    Each dimension has a start, an exclusive limit, and a stride that defaults
    to 1.

    ```mlir
    %x = rp.constant dense<[[1, 2, 3], [4, 5, 6]]> : tensor<2x3xi32>
    %r = rp.slice %x [1:2, 0:3:2] : (tensor<2x3xi32>) -> tensor<1x2xi32>
    // %r = dense<[[4, 6]]> : tensor<1x2xi32>
    ```
  }];
  let attributes = (ins DenseI64ArrayAttr:$start_indices,
                        DenseI64ArrayAttr:$limit_indices, DenseI64ArrayAttr:$strides);
  let hasFolder = 1;
}

def RP_ReverseOp : RP_MovingOp<"reverse", "Reverses some dimensions", "",
    [RP_View, RP_Inferred]> {
  let description = [{
    Along each of `dims`, the last element comes first.

    ```mlir
    %x = rp.constant dense<[[1, 2, 3], [4, 5, 6]]> : tensor<2x3xi32>
    %r = rp.reverse %x, dims = [1] : tensor<2x3xi32>
    // %r = dense<[[3, 2, 1], [6, 5, 4]]> : tensor<2x3xi32>
    ```
  }];
  let attributes = (ins DenseI64ArrayAttr:$dimensions);
  let assemblyFormat = [{
    $operand `,` `dims` `=` $dimensions attr-dict `:`
    custom<SameType>(type($operand), type($result))
  }];
}

def RP_ConcatenateOp : RP_MovingOp<"concatenate", "Joins tensors along a dimension",
    "custom<OperandsThenComma>($inputs) `dim` `=` $dimension"> {
  let description = [{
    The inputs agree in every other dimension.

    ```mlir
    %x = rp.constant dense<[1, 2]> : tensor<2xi32>
    %y = rp.constant dense<[3]> : tensor<1xi32>
    %r = rp.concatenate %x, %y, dim = 0 : (tensor<2xi32>, tensor<1xi32>) -> tensor<3xi32>
    // %r = dense<[1, 2, 3]> : tensor<3xi32>
    ```
  }];
  let tensors = (ins Variadic<RP_Tensor>:$inputs);
  let attributes = (ins I64Attr:$dimension);
}

def RP_PadOp : RP_MovingOp<"pad", "Pads around and between elements; negative edge padding removes elements",
    "$operand `,` $padding_value `,` `low` `=` $edge_padding_low `,` `high` `=` "
    "$edge_padding_high `,` `interior` `=` $interior_padding"> {
  let description = [{
    First, `interior` copies of the padding value go between neighbouring
    elements. Then `low` and `high` copies go at the two ends.

    ```mlir
    %x = rp.constant dense<[1, 2, 3]> : tensor<3xi32>
    %zero = rp.constant dense<0> : tensor<i32>
    %r = rp.pad %x, %zero, low = [1], high = [-1], interior = [1]
        : (tensor<3xi32>, tensor<i32>) -> tensor<5xi32>
    // %r = dense<[0, 1, 0, 2, 0]> : tensor<5xi32>
    ```
  }];
  let tensors = (ins RP_Tensor:$operand, RP_Tensor:$padding_value);
  let attributes = (ins DenseI64ArrayAttr:$edge_padding_low,
                        DenseI64ArrayAttr:$edge_padding_high,
                        DenseI64ArrayAttr:$interior_padding);
  let hasFolder = 1;
}

def RP_DynamicSliceOp : RP_MovingOp<"dynamic_slice",
    "A slice at a run-time start, which is clamped to fit",
    "$operand `,` custom<OperandsThenComma>($start_indices) `sizes` `=` $slice_sizes",
    [RP_View, RP_Inferred]> {
  let description = [{
    The op takes one start index of rank 0 for each dimension.

    ```mlir
    %x = rp.constant dense<[1, 2, 3, 4]> : tensor<4xi32>
    %i = rp.constant dense<3> : tensor<i32>
    %r = rp.dynamic_slice %x, %i, sizes = [2] : (tensor<4xi32>, tensor<i32>) -> tensor<2xi32>
    // %r = dense<[3, 4]> : tensor<2xi32>
    ```
  }];
  let tensors = (ins RP_Tensor:$operand, Variadic<RP_IntTensor>:$start_indices);
  let attributes = (ins DenseI64ArrayAttr:$slice_sizes);
}

def RP_DynamicUpdateSliceOp : RP_MovingOp<"dynamic_update_slice",
    "Replaces a slice at a run-time start, which is clamped to fit", "operands",
    [RP_Update, RP_Inferred]> {
  let description = [{
    The op takes one start index of rank 0 for each dimension. It runs in place
    if nothing else reads the old value.

    ```mlir
    %x = rp.constant dense<[1, 2, 3, 4]> : tensor<4xi32>
    %y = rp.constant dense<[8, 9]> : tensor<2xi32>
    %i = rp.constant dense<1> : tensor<i32>
    %r = rp.dynamic_update_slice %x, %y, %i : (tensor<4xi32>, tensor<2xi32>, tensor<i32>) -> tensor<4xi32>
    // %r = dense<[1, 8, 9, 4]> : tensor<4xi32>
    ```
  }];
  let tensors = (ins RP_Tensor:$operand, RP_Tensor:$update,
                     Variadic<RP_IntTensor>:$start_indices);
}

def RP_GatherOp : RP_MovingOp<"gather", "Slices at many start indices, each clamped to fit", ""> {
  let description = [{
    Each vector along `index_vector_dim` is a start index into the dimensions
    that `start_index_map` lists. The dimensions of a slice, except the
    collapsed and batching ones, become the result's `offset_dims`. This example
    looks up rows:

    ```mlir
    %x = rp.constant dense<[[1, 2, 3], [4, 5, 6]]> : tensor<2x3xi32>
    %rows = rp.constant dense<[1, 0]> : tensor<2xi32>
    %r = "rp.gather"(%x, %rows) <{slice_sizes = array<i64: 1, 3>, dimension_numbers = #rp.gather<
        offset_dims = [1], collapsed_slice_dims = [0], start_index_map = [0], index_vector_dim = 1>}>
        : (tensor<2x3xi32>, tensor<2xi32>) -> tensor<2x3xi32>
    // %r = dense<[[4, 5, 6], [1, 2, 3]]> : tensor<2x3xi32>
    ```
  }];
  let tensors = (ins RP_Tensor:$operand, RP_IntTensor:$start_indices);
  let attributes = (ins RP_GatherDimensions:$dimension_numbers,
                        DenseI64ArrayAttr:$slice_sizes,
                        OptionalAttr<BoolAttr>:$indices_are_sorted);
  let assemblyFormat = ?;
}

def RP_OptimizationBarrierOp : RP_Op<"optimization_barrier",
    "The operands, hidden from folding and fusion", [Pure, RP_MovesOnly, RP_Inferred]> {
  let description = [{
    A rounding does not need a barrier to protect it, since no pass drops a
    rounding.

    ```mlir
    %x = rp.constant dense<[1, 2, 3, 4]> : tensor<4xi32>
    %r = rp.optimization_barrier %x : tensor<4xi32>
    // %r = dense<[1, 2, 3, 4]> : tensor<4xi32>
    ```
  }];
  let tensors = (ins Variadic<RP_Tensor>:$inputs);
  let results = (outs Variadic<RP_Tensor>:$results);
  let outputCount = "getNumOperands() / 2";
  let assemblyFormat = "attr-dict ($inputs^ `:` type($inputs)):(`(` `)`)?";
}
