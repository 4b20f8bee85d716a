// The ops that apply a region of scalar ops to their elements.

defvar RP_WindowAttributes = (ins DenseI64ArrayAttr:$window_dimensions,
                                  OptionalAttr<DenseI64ArrayAttr>:$window_strides,
                                  OptionalAttr<I64ElementsAttr>:$padding);

def RP_ReduceOp : RP_RegionOp<"reduce", "Combines the elements along some dimensions",
    [RP_ScalarRegions, RP_Combining, SameVariadicOperandSize, RP_Inferred]> {
  let description = [{
    The body takes the running values, then an element of each input. The order
    depends only on the shapes, and docs/semantics.md defines it. A sum or
    product of more than 16 floats narrower than f32 runs in f32, and is rounded
    once.

    ```mlir
    %x = rp.constant dense<[[1, 2, 3], [4, 5, 6]]> : tensor<2x3xi32>
    %zero = rp.constant dense<0> : tensor<i32>
    %r = rp.reduce(%x init: %zero) applies rp.add across dimensions = [1]
        : (tensor<2x3xi32>, tensor<i32>) -> tensor<2xi32>
    // %r = dense<[6, 15]> : tensor<2xi32>
    ```
  }];
  let tensors = (ins Variadic<RP_Tensor>:$inputs, Variadic<RP_Tensor>:$init_values);
  let attributes = (ins DenseI64ArrayAttr:$dimensions);
  let hasCustomAssemblyFormat = 1;
}

def RP_ReduceWindowOp : RP_RegionOp<"reduce_window",
    "Combines the elements of each window",
    [RP_ScalarRegions, RP_Combining, SameVariadicOperandSize, RP_Inferred]> {
  let description = [{
    The inputs are dilated and padded with the initial values, and each window is
    reduced as by `rp.reduce`. Pooling and cumulative sums are written this way.

    ```mlir
    %x = rp.constant dense<[1, 2, 3, 4]> : tensor<4xi32>
    %zero = rp.constant dense<0> : tensor<i32>
    %r = "rp.reduce_window"(%x, %zero) <{window_dimensions = array<i64: 2>}> ({
    ^bb0(%a: tensor<i32>, %b: tensor<i32>):
      %c = rp.add %a, %b : tensor<i32>
      rp.return %c : tensor<i32>
    }) : (tensor<4xi32>, tensor<i32>) -> tensor<3xi32>
    // %r = dense<[3, 5, 7]> : tensor<3xi32>
    ```
  }];
  let tensors = (ins Variadic<RP_Tensor>:$inputs, Variadic<RP_Tensor>:$init_values);
  let attributes = !con(RP_WindowAttributes,
                        (ins OptionalAttr<DenseI64ArrayAttr>:$base_dilations,
                             OptionalAttr<DenseI64ArrayAttr>:$window_dilations));
}

def RP_SelectAndScatterOp : RP_Op<"select_and_scatter",
    "Scatters each source element to the position that its window selects",
    [RP_ScalarRegions, RP_Combining, RecursiveMemoryEffects, RP_Inferred]> {
  let description = [{
    This op computes the gradient of pooling. In each window, `select` returns
    whether to keep the element chosen so far. `scatter` combines the source
    element into the result, which starts as `init_value`.

    ```mlir
    %x = rp.constant dense<[1, 5, 2, 3]> : tensor<4xi32>
    %source = rp.constant dense<[10, 20, 30]> : tensor<3xi32>
    %zero = rp.constant dense<0> : tensor<i32>
    %r = "rp.select_and_scatter"(%x, %source, %zero) <{window_dimensions = array<i64: 2>}> ({
    ^bb0(%a: tensor<i32>, %b: tensor<i32>):
      %c = rp.compare GE, %a, %b : (tensor<i32>, tensor<i32>) -> tensor<i1>
      rp.return %c : tensor<i1>
    }, {
    ^bb0(%a: tensor<i32>, %b: tensor<i32>):
      %c = rp.add %a, %b : tensor<i32>
      rp.return %c : tensor<i32>
    }) : (tensor<4xi32>, tensor<3xi32>, tensor<i32>) -> tensor<4xi32>
    // %r = dense<[0, 30, 0, 30]> : tensor<4xi32>
    ```
  }];
  let tensors = (ins RP_Tensor:$operand, RP_Tensor:$source, RP_Tensor:$init_value);
  let attributes = RP_WindowAttributes;
  let regions = (region SizedRegion<1>:$select, SizedRegion<1>:$scatter);
}

def RP_ScatterOp : RP_RegionOp<"scatter",
    "Combines updates into a tensor; a window that does not fit is dropped",
    [RP_ScalarRegions, RP_Combining, RP_Update, SameVariadicOperandSize, RP_Inferred]> {
  let description = [{
    The indices position the windows as in `rp.gather`. The body takes the old
    values, then the updates. Updates are applied in index order.

    ```mlir
    %x = rp.constant dense<[1, 2, 3, 4]> : tensor<4xi32>
    %at = rp.constant dense<[2, 2, 9]> : tensor<3xi32>
    %y = rp.constant dense<[10, 20, 30]> : tensor<3xi32>
    %r = "rp.scatter"(%x, %at, %y) <{scatter_dimension_numbers = #rp.scatter<
        inserted_window_dims = [0], scatter_dims_to_operand_dims = [0], index_vector_dim = 1>}> ({
    ^bb0(%a: tensor<i32>, %b: tensor<i32>):
      %c = rp.add %a, %b : tensor<i32>
      rp.return %c : tensor<i32>
    }) : (tensor<4xi32>, tensor<3xi32>, tensor<3xi32>) -> tensor<4xi32>
    // %r = dense<[1, 2, 33, 4]> : tensor<4xi32>
    ```
  }];
  let tensors = (ins Variadic<RP_Tensor>:$inputs, RP_IntTensor:$scatter_indices,
                     Variadic<RP_Tensor>:$updates);
  let attributes = (ins RP_ScatterDimensions:$scatter_dimension_numbers,
                        OptionalAttr<BoolAttr>:$indices_are_sorted,
                        OptionalAttr<BoolAttr>:$unique_indices);
}

def RP_MapOp : RP_RegionOp<"map", "Applies the body at each index", [RP_ScalarRegions, RP_Inferred]> {
  let description = [{
    The inputs must have the same shape, and `dimensions` must list every
    dimension in order.

    ```mlir
    %x = rp.constant dense<[1, 2, 3, 4]> : tensor<4xi32>
    %r = "rp.map"(%x, %x) <{dimensions = array<i64: 0>}> ({
    ^bb0(%a: tensor<i32>, %b: tensor<i32>):
      %c = rp.add %a, %b : tensor<i32>
      rp.return %c : tensor<i32>
    }) : (tensor<4xi32>, tensor<4xi32>) -> tensor<4xi32>
    // %r = dense<[2, 4, 6, 8]> : tensor<4xi32>
    ```
  }];
  let tensors = (ins Variadic<RP_Tensor>:$inputs);
  let attributes = (ins DenseI64ArrayAttr:$dimensions);
}

def RP_SortOp : RP_RegionOp<"sort",
    "Sorts the operands together along a dimension; always stable",
    [RP_ScalarRegions, RP_MovesOnly, RP_Inferred]> {
  let description = [{
    The body takes two elements from each input, and returns whether the first
    position sorts before the second.

    ```mlir
    %x = rp.constant dense<[3, 1, 2]> : tensor<3xi32>
    %r = "rp.sort"(%x) ({
    ^bb0(%a: tensor<i32>, %b: tensor<i32>):
      %c = rp.compare LT, %a, %b : (tensor<i32>, tensor<i32>) -> tensor<i1>
      rp.return %c : tensor<i1>
    }) : (tensor<3xi32>) -> tensor<3xi32>
    // %r = dense<[1, 2, 3]> : tensor<3xi32>
    ```
  }];
  let extraClassDeclaration = [{
    /// `dimension`, with a negative value resolved to an index from the front.
    int64_t getSortedDim();
  }];
  let tensors = (ins Variadic<RP_Tensor>:$inputs);
  let attributes = (ins DefaultValuedOptionalAttr<I64Attr, "-1">:$dimension,
                        OptionalAttr<BoolAttr>:$is_stable);
  let outputCount = "getNumOperands() / 2";
}

def RP_TopKOp : RP_Op<"top_k",
    "The k largest along the last dimension and their indices; ties keep their order",
    [Pure, RP_Chlo, RP_MovesOnly, RP_Inferred]> {
  let description = [{
    The largest comes first. Floats compare in total order.

    ```mlir
    %x = rp.constant dense<[3, 7, 1, 7]> : tensor<4xi32>
    %r, %at = rp.top_k(%x, k = 2) : tensor<4xi32> -> (tensor<2xi32>, tensor<2xi32>)
    // %r = dense<[7, 7]> : tensor<2xi32>
    // %at = dense<[1, 3]> : tensor<2xi32>
    ```
  }];
  let tensors = (ins RP_TensorOf<[RP_Bool, RP_Int, RP_Float]>:$operand);
  let attributes = (ins I64Attr:$k);
  let results = (outs RP_Tensor:$values, RP_IntTensor:$indices);
  let outputCount = "2";
  let assemblyFormat = [{
    `(` $operand `,` `k` `=` custom<TopCount>($k) `)` attr-dict `:` type($operand) `->`
    `(` type($values) `,` type($indices) `)`
  }];
}
