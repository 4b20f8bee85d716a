// Attention. docs/reference/attention.md says how kernels compute it.

def RP_AttentionOp : RP_Op<"attention", "softmax(scale * query · key + mask) · value",
    [Pure, RP_Native, RP_Inferred]> {
  let description = [{
    The operands are `[..., tokens, channels]`. Each leading dimension of `key`
    and `value` divides that of `query`, and consecutive query heads then share a
    key head. The scores are computed in these steps:

    1. The dot of `query` and `key` is multiplied by `scale`, which by default is
       1 over the square root of the channels.
    2. With `soft_cap`, the scores become `soft_cap * tanh(scores / soft_cap)`.
    3. With `causal`, query `i` sees only the keys up to `i`. With `window`, it
       sees none before `i - window + 1`.
    4. A `mask` of floats is added, and one of booleans is true where a query sees
       a key. Each of its dimensions is that of the scores, or 1.

    A query that sees no key gives zeros. The op has the bits of the separate ops
    that PyTorch's CPU kernel stands for. They compute in at least f32. If
    `value` is narrower, the weights are converted to its type, and the result is
    normalized after the second dot. The result may have any float type.

    The importer and `--rp-inline` replace the op with those ops, whose sites a
    recipe then selects.

    ```mlir
    %x = rp.constant dense<0.0> : tensor<3x2xf32>
    %v = rp.constant dense<[[2.0], [4.0], [8.0]]> : tensor<3x1xf32>
    %r = rp.attention %x, %x, %v {causal, window = 2}
        : (tensor<3x2xf32>, tensor<3x2xf32>, tensor<3x1xf32>) -> tensor<3x1xf32>
    // %r = dense<[[2.0], [3.0], [6.0]]> : tensor<3x1xf32>
    ```
  }];
  let tensors = (ins RP_FloatTensor:$query, RP_FloatTensor:$key, RP_FloatTensor:$value,
                     Optional<RP_TensorOf<[RP_Bool, RP_Float]>>:$mask);
  let results = (outs RP_FloatTensor:$result);
  let attributes = (ins OptionalAttr<F64Attr>:$scale, OptionalAttr<F64Attr>:$soft_cap, UnitAttr:$causal,
                        OptionalAttr<ConfinedAttr<I64Attr, [IntPositive]>>:$window);
  let assemblyFormat = "operands attr-dict `:` functional-type(operands, results)";
  let extraClassDeclaration = [{
    static bool isCompatibleReturnTypes(::mlir::TypeRange l, ::mlir::TypeRange r) {
      return ::mlir::succeeded(::mlir::verifyCompatibleShapes(l, r));
    }
    /// Builds the separate ops and returns their result.
    ::mlir::Value decompose(::mlir::OpBuilder &builder);
  }];
}
