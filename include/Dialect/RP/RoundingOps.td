// The ops that round to a format.

def RP_Roundable : AnyTypeOf<[RP_Float, FixedVectorOfAnyRank<[RP_Float]>, RP_DynamicOf<[RP_Float]>,
                              UnrankedTensorOf<[RP_Float]>],
                             "a float, or a fixed vector or a tensor of floats within the limits">;

defvar RP_RoundingTraits = [RP_Cheap, DeclareOpInterfaceMethods<RP_RoundingInterface>];

def RP_ReducePrecisionOp : RP_PointwiseOp<"reduce_precision",
    "Rounding to fewer exponent and mantissa bits",
    RP_RoundingTraits # [SameOperandsAndResultType, ElementwiseMappable],
    "Format getRoundingFormat();"> {
  let description = [{
    Rounds the mantissa to nearest even, then turns a value outside the exponent
    range into an infinity or a zero. NaNs are returned unchanged. The result
    equals that of XLA's op bit for bit.

    ```mlir
    %x = rp.constant dense<[1.1, 1.0e-5]> : tensor<2xf32>
    %r = rp.reduce_precision %x, format = e5m2 : tensor<2xf32>
    // %r = dense<[1.0, 0.0]> : tensor<2xf32>
    ```
  }];
  let tensors = (ins RP_Roundable:$operand);
  let attributes = (ins ConfinedAttr<I32Attr, [IntPositive]>:$exponent_bits,
                        ConfinedAttr<I32Attr, [IntNonNegative]>:$mantissa_bits);
  let results = (outs RP_Roundable:$result);
  let assemblyFormat = [{
    $operand `,` `format` `=` custom<Widths>($exponent_bits, $mantissa_bits)
    attr-dict `:` custom<SameType>(type($operand), type($result))
  }];
  let hasFolder = 1;
}

def RP_RoundOp : RP_Op<"round", "Rounding to any format, in any mode",
    RP_RoundingTraits # [RP_MayBeStochastic, RP_Native, RP_Pointwise, RP_Inferred]> {
  let description = [{
    Rounds to a format, spelled as on the command line, and keeps the operand's
    type. A format with a scale needs a tensor of static shape. Its groups run
    along `axis`: by default the dimension that a contraction sums over, or else
    the last.

    `exact` names the op that computed the operand, and `parameters` then starts
    with that op's operands. The infinitely precise result of that op is rounded
    once, instead of the operand. The format must have no scale, and the type
    must have at least 16 bits. Without `format`, the next parameter is a float
    format chosen at run time, as produced by `rp.format` or
    `rp::encodeFormatOperand`.

    Stochastic rounding derives its random bits from `seed`, `site`, the
    element's position and an optional run count. The run count is a
    `tensor<i64>` at the end of `parameters`, and counts the times that the op
    has run. `--rp-seed-roundings` sets `seed`, `site` and the run count. Each
    call of the compiled function draws fresh bits. A rounding that may be
    stochastic is not pure, so no pass merges it with another or hoists it.

    ```mlir
    %x = rp.constant dense<[1.1, 500.0]> : tensor<2xf32>
    %r = rp.round %x, format = "f8E4M3FN+saturate" : tensor<2xf32>
    // %r = dense<[1.125, 448.0]> : tensor<2xf32>
    %y = rp.constant dense<[0.0, 1.0e-30]> : tensor<2xf32>
    %sum = rp.add %r, %y : tensor<2xf32>
    %bound = rp.round %sum exact add (%r, %y : tensor<2xf32>, tensor<2xf32>), format = "bf16+up" : tensor<2xf32>
    // %bound = dense<[1.125, 450.0]> : tensor<2xf32>
    ```
  }];
  let tensors = (ins RP_Roundable:$operand,
                     Variadic<AnyTypeOf<[RP_IntTensor, RP_DynamicOf<[RP_Float]>]>>:$parameters);
  let attributes = (ins OptionalAttr<RP_Format>:$format, OptionalAttr<I64Attr>:$axis,
                        OptionalAttr<I64Attr>:$seed, OptionalAttr<I64Attr>:$site,
                        DefaultValuedOptionalAttr<RP_ArithmeticAttr, "::rp::Arithmetic::none">:$exact);
  let results = (outs RP_Roundable:$result);
  let assemblyFormat = [{
    $operand (`exact` `` $exact^)? (` ` `(` $parameters^ `:` type($parameters) `)`)?
    (`,` `format` `=` custom<FormatName>($format)^)? attr-dict `:`
    custom<SameType>(type($operand), type($result))
  }];
  let builders = [OpBuilder<(ins "::mlir::Value":$operand, "const Format &":$format)>];
  let extraClassDeclaration = [{
    /// The operands of the op that `exact` names.
    ::mlir::OperandRange getTerms();
    /// What the result is computed from: the terms, or else the operand.
    ::mlir::OperandRange getInputs();
    /// The run-time format, or null.
    ::mlir::Value getFormatOperand();
    /// The count of earlier runs, or null.
    ::mlir::Value getRunCount();
    bool mayBeStochastic();
    bool hasBlockFormat();
  }];
  let hasFolder = 1;
}

def RP_FormatOp : RP_Op<"format", "A float format without a scale, as a value", [Pure, RP_Native, RP_Inferred]> {
  let description = [{
    Returns the table that `rp.round` takes as a run-time format.

    ```mlir
    %format = rp.format "e5m2+up"
    %x = rp.constant dense<[1.1, -1.1]> : tensor<2xf32>
    %r = rp.round %x (%format : tensor<4x9xi64>) : tensor<2xf32>
    // %r = dense<[1.25, -1.0]> : tensor<2xf32>
    ```
  }];
  let attributes = (ins RP_Format:$format);
  let assemblyFormat = "custom<FormatName>($format) attr-dict";
  let extraClassDeclaration = [{ ::mlir::DenseElementsAttr getTable(); }];
  let hasFolder = 1;
}
