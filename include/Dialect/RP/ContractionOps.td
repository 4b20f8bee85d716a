// Sums of products. docs/reference/precision.md says what the attributes do.

defvar RP_PrecisionAttributes = (ins OptionalAttr<RP_PrecisionConfig>:$precision_config,
                                     OptionalAttr<RP_DotAlgorithm>:$algorithm,
                                     OptionalAttr<RP_Accumulator>:$accumulate,
                                     OptionalAttr<I64Attr>:$seed,
                                     OptionalAttr<I64Attr>:$site,
                                     OptionalAttr<RP_PlanAttr>:$plan);

// The operands determine the result's shape. The result may have any element
// type; builders default to the element type of `lhs`. `parameters` is a run
// count, initial sums, both operands' scales, or their scales and then their
// zero points.
class RP_ContractionOp<string mnemonic, string text, dag own>
    : RP_Op<mnemonic, text,
            [DeclareOpInterfaceMethods<RP_ContractionInterface>, RP_MayBeStochastic, RP_Inferred]> {
  let tensors = (ins RP_DynamicTensor:$lhs, RP_DynamicTensor:$rhs, Variadic<RP_CodeTensor>:$parameters);
  let results = (outs RP_DynamicTensor:$result);
  let attributes = !con(own, RP_PrecisionAttributes,
                        (ins OptionalAttr<DenseI64ArrayAttr>:$lhs_groups,
                             OptionalAttr<DenseI64ArrayAttr>:$rhs_groups));
  let hasVerifier = 1;
  let extraClassDeclaration = [{
    static bool isCompatibleReturnTypes(::mlir::TypeRange l, ::mlir::TypeRange r) {
      return ::mlir::succeeded(::mlir::verifyCompatibleShapes(l, r));
    }
  }];
}

defvar RP_DotTail = [{
  `` custom<DotPrecision>($precision_config, $algorithm) `` custom<DotParameters>($parameters) attr-dict `:`
  functional-type(operands, results)
}];

def RP_DotGeneralOp : RP_ContractionOp<"dot_general",
    "Product over any batch and contracting dimensions",
    (ins RP_DotDimensions:$dot_dimension_numbers)> {
  let description = [{
    The result has the batch dimensions, then the remaining dimensions of `lhs`,
    then the remaining dimensions of `rhs`. Precision is as for `rp.dot`.

    ```mlir
    %a = rp.constant dense<[[1.0, 2.0], [3.0, 4.0]]> : tensor<2x2xf32>
    %r = rp.dot_general %a, %a, batching_dims = [0] x [0], contracting_dims = [1] x [1]
        : (tensor<2x2xf32>, tensor<2x2xf32>) -> tensor<2xf32>
    // %r = dense<[5.0, 25.0]> : tensor<2xf32>
    ```

    With `scales`, the operands are codes, as `rp.quantize` gives them.
    `lhs_groups` and `rhs_groups` are their groups, and `zero_points` may follow
    the scales. The op sums the codes of each block of terms that share both
    scales, and then scales the sum. docs/semantics.md gives the arithmetic.

    ```mlir
    %a = rp.constant dense<[1, 2, 3, 4]> : tensor<4xi8>
    %s = rp.constant dense<[0.5, 2.0]> : tensor<2xf32>
    %r = rp.dot_general %a, %a, contracting_dims = [0] x [0] scales(%s, %s)
        {lhs_groups = array<i64: 2>, rhs_groups = array<i64: 2>}
        : (tensor<4xi8>, tensor<4xi8>, tensor<2xf32>, tensor<2xf32>) -> tensor<f32>
    // %r = dense<101.25> : tensor<f32>
    ```

    With `from`, the running sums start from that tensor, as a kernel's do from
    tile to tile. The op must have an accumulator format that is not stochastic,
    or a tensor core with its operands that does not promote.

    ```mlir
    %a = rp.constant dense<[1.0, 1.0]> : tensor<2xf32>
    %start = rp.constant dense<256.0> : tensor<f32>
    %r = rp.dot_general %a, %a, contracting_dims = [0] x [0] from %start {accumulate = #rp.format<"bf16">}
        : (tensor<2xf32>, tensor<2xf32>, tensor<f32>) -> tensor<f32>
    // %r = dense<256.0> : tensor<f32>
    ```
  }];
  let assemblyFormat = !strconcat("$lhs `,` $rhs `,` custom<DotDimensions>($dot_dimension_numbers)", RP_DotTail);
  let builders = [OpBuilder<(ins "::mlir::Value":$lhs, "::mlir::Value":$rhs,
                                 "DotDimensionsAttr":$dimensions), [{
    build($_builder, $_state, lhs, rhs, ::mlir::ValueRange(), dimensions, {}, {}, {}, {}, {}, {}, {}, {});
  }]>];
}

def RP_DotOp : RP_ContractionOp<"dot", "Product of vectors and matrices", (ins)> {
  let description = [{
    Sums over the last dimension of `lhs` and the first of `rhs`, in at least
    f32, and rounds once to the result's type. `precision` and `algorithm` split
    f32 operands into narrower pieces. `accumulate` is a format that the running
    sum is rounded to after every product; a stochastic format draws random bits
    as `rp.round` does. `accumulate` may also be a device, whose tensor cores
    then do the sum. docs/reference/precision.md has the rules.

    ```mlir
    %x = rp.constant dense<[257.0, 1.0]> : tensor<2xf32>
    %y = rp.constant dense<[1.0, 2.0]> : tensor<2xf32>
    %r = rp.dot %x, %y, precision = [DEFAULT, DEFAULT] : (tensor<2xf32>, tensor<2xf32>) -> tensor<f32>
    // %r = dense<258.0> : tensor<f32>
    ```
  }];
  let assemblyFormat = !strconcat("$lhs `,` $rhs", RP_DotTail);
}

def RP_ConvolutionOp : RP_ContractionOp<"convolution",
    "Convolution of any rank and layout, with groups",
    (ins OptionalAttr<DenseI64ArrayAttr>:$window_strides,
         OptionalAttr<I64ElementsAttr>:$padding,
         OptionalAttr<DenseI64ArrayAttr>:$lhs_dilation,
         OptionalAttr<DenseI64ArrayAttr>:$rhs_dilation,
         OptionalAttr<DenseBoolArrayAttr>:$window_reversal,
         RP_ConvDimensions:$dimension_numbers,
         DefaultValuedAttr<I64Attr, "1">:$feature_group_count,
         DefaultValuedAttr<I64Attr, "1">:$batch_group_count)> {
  let description = [{
    `dim_numbers` gives the layouts: `b` is the batch, `f` the features, `i` and
    `o` the kernel's input and output features, and numbers the spatial
    dimensions. Precision is as for `rp.dot`. A convolution of codes has their
    scales and any zero points as further operands, as `rp.dot_general` does.

    ```mlir
    %x = rp.constant dense<[[[1.0, 2.0, 3.0]]]> : tensor<1x1x3xf32>
    %w = rp.constant dense<[[[1.0, 10.0]]]> : tensor<1x1x2xf32>
    %r = rp.convolution(%x, %w) dim_numbers = [b, f, 0]x[o, i, 0]->[b, f, 0], window = {pad = [[1, 0]]}
        : (tensor<1x1x3xf32>, tensor<1x1x2xf32>) -> tensor<1x1x3xf32>
    // %r = dense<[[[10.0, 21.0, 32.0]]]> : tensor<1x1x3xf32>
    ```
  }];
  let assemblyFormat = [{
    `(` operands `)` `dim_numbers` `=` custom<ConvDimensions>($dimension_numbers) `,`
    `window` `=` `{` custom<ConvWindow>($window_strides, $padding, $lhs_dilation,
                                        $rhs_dilation, $window_reversal) `}`
    attr-dict `:` functional-type(operands, results)
  }];
}

def RP_GemmAlgorithm : AnyAttrOf<[RP_DotAlgorithm, I64Attr]> {
  let returnType = "::rp::DotAlgorithmAttr";
  let convertFromStorage = "::llvm::dyn_cast<::rp::DotAlgorithmAttr>($_self)";
}

// The C++ type `double` lets the builders give a trailing attribute a default
// argument.
def RP_DoubleAttr : FloatAttrBase<F64, "64-bit float attribute"> {
  let returnType = "double";
  let convertFromStorage = "$_self.getValueAsDouble()";
}

def RP_GemmBiasOp : RP_Op<"gemm_bias", "alpha * dot(lhs, rhs) + beta * bias",
    [RP_MayBeStochastic, RP_Native, RP_Inferred]> {
  let description = [{
    The result is bit-identical to that of the separate ops: the dot, both
    products and the sum each round. A factor of 1 is not applied. `bias` has
    the result's shape, or else only its trailing dimensions and is broadcast
    along the others.

    As in LMHLO, `alpha_imag` is the imaginary part of `alpha`, for a complex
    result, and a nonzero `batch_size` must be the number of matrix products.
    `algorithm` is either a dot algorithm or an integer. An integer identifies a
    library kernel; it is preserved but does not affect results.

    ```mlir
    %a = rp.constant dense<[[1.0, 2.0], [3.0, 4.0]]> : tensor<2x2xf32>
    %bias = rp.constant dense<[1.0, 0.0]> : tensor<2xf32>
    %r = rp.gemm_bias %a, %a, %bias, contracting_dims = [1] x [0] {alpha = 2.0, beta = 1.0}
        : (tensor<2x2xf32>, tensor<2x2xf32>, tensor<2xf32>) -> tensor<2x2xf32>
    // %r = dense<[[15.0, 20.0], [31.0, 44.0]]> : tensor<2x2xf32>
    ```
  }];
  let tensors = (ins RP_InexactTensor:$lhs, RP_InexactTensor:$rhs, RP_InexactTensor:$bias);
  let attributes = !con(
      (ins RP_DotDimensions:$dot_dimension_numbers, F64Attr:$alpha, F64Attr:$beta),
      !setdagarg(RP_PrecisionAttributes, "algorithm", OptionalAttr<RP_GemmAlgorithm>),
      (ins DefaultValuedOptionalAttr<RP_DoubleAttr, "0.0">:$alpha_imag,
           DefaultValuedOptionalAttr<I64Attr, "0">:$batch_size));
  let assemblyFormat = [{
    $lhs `,` $rhs `,` $bias `,` custom<DotDimensions>($dot_dimension_numbers) ``
    custom<DotPrecision>($precision_config, $algorithm) attr-dict `:`
    functional-type(operands, results)
  }];
  let hasVerifier = 1;
  let extraClassDeclaration = [{
    /// Builds the separate ops and returns their result.
    ::mlir::Value decompose(::mlir::OpBuilder &builder);
  }];
}
