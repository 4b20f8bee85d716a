// The ops that work on one element at a time.

class RP_PointwiseOp<string mnemonic, string text, list<Trait> traits>
    : RP_Op<mnemonic, text, !listconcat([Pure, RP_Pointwise], traits)>;

class RP_SimpleOp<string mnemonic, string text, dag operands, list<Trait> traits>
    : RP_PointwiseOp<mnemonic, text, traits> {
  let tensors = operands;
  let hasCustomAssemblyFormat = 1;
  let extraClassDefinition = [{
    ::mlir::ParseResult $cppClass::parse(::mlir::OpAsmParser &parser,
                                         ::mlir::OperationState &state) {
      return parseSimpleOp(parser, state);
    }
    void $cppClass::print(::mlir::OpAsmPrinter &printer) {
      printSimpleOp(printer, *this);
    }
  }];
}

class RP_Unary<string mnemonic, Type type, string text,
               list<Trait> traits = [SameOperandsAndResultType]>
    : RP_SimpleOp<mnemonic, text, (ins type:$operand), traits>;
class RP_Binary<string mnemonic, Type type, string text,
                list<Trait> traits = [SameOperandsAndResultType]>
    : RP_SimpleOp<mnemonic, text, (ins type:$lhs, type:$rhs), traits>;

def RP_AbsOp : RP_Unary<"abs", RP_NumberTensor, "Magnitude", [RP_Inferred]>;
def RP_AcosOp : RP_Unary<"acos", RP_InexactTensor, "Inverse cosine">;
def RP_AcoshOp : RP_Unary<"acosh", RP_InexactTensor, "Inverse hyperbolic cosine">;
def RP_AsinOp : RP_Unary<"asin", RP_InexactTensor, "Inverse sine">;
def RP_AsinhOp : RP_Unary<"asinh", RP_InexactTensor, "Inverse hyperbolic sine">;
def RP_AtanOp : RP_Unary<"atan", RP_InexactTensor, "Inverse tangent">;
def RP_AtanhOp : RP_Unary<"atanh", RP_InexactTensor, "Inverse hyperbolic tangent">;
def RP_CbrtOp : RP_Unary<"cbrt", RP_InexactTensor, "Cube root">;
def RP_CeilOp : RP_Unary<"ceil", RP_FloatTensor, "Nearest whole number above">;
def RP_ClzOp : RP_Unary<"count_leading_zeros", RP_IntTensor, "Zero bits above the top one">;
def RP_CopyOp : RP_Unary<"copy", RP_Tensor, "The operand, unchanged">;
def RP_CoshOp : RP_Unary<"cosh", RP_InexactTensor, "Hyperbolic cosine">;
def RP_CosineOp : RP_Unary<"cosine", RP_InexactTensor, "Cosine">;
def RP_ErfOp : RP_Unary<"erf", RP_FloatTensor, "Error function">;
def RP_ErfcOp : RP_Unary<"erfc", RP_FloatTensor, "1 - erf(x)">;
def RP_ErfInvOp : RP_Unary<"erf_inv", RP_FloatTensor, "Inverse of erf">;
def RP_ExpOp : RP_Unary<"exponential", RP_InexactTensor, "e^x">;
def RP_Exp2Op : RP_Unary<"exp2", RP_InexactTensor, "2^x">;
def RP_Expm1Op : RP_Unary<"exponential_minus_one", RP_InexactTensor, "e^x - 1">;
def RP_FloorOp : RP_Unary<"floor", RP_FloatTensor, "Nearest whole number below">;
def RP_ImagOp : RP_Unary<"imag", RP_InexactTensor, "Imaginary part", [RP_Inferred]>;
def RP_IsFiniteOp : RP_Unary<"is_finite", RP_FloatTensor, "Neither infinite nor NaN", [RP_Inferred]>;
def RP_LogOp : RP_Unary<"log", RP_InexactTensor, "Natural logarithm">;
def RP_Log2Op : RP_Unary<"log2", RP_InexactTensor, "Logarithm to base 2">;
def RP_Log1pOp : RP_Unary<"log_plus_one", RP_InexactTensor, "log(1 + x)">;
def RP_LogisticOp : RP_Unary<"logistic", RP_InexactTensor, "1 / (1 + e^-x)">;
def RP_NegateOp : RP_Unary<"negate", RP_NumberTensor, "Negation">;
def RP_NotOp : RP_Unary<"not", RP_BitsTensor, "Bitwise complement">;
def RP_PopcntOp : RP_Unary<"popcnt", RP_IntTensor, "Number of one bits">;
def RP_RealOp : RP_Unary<"real", RP_InexactTensor, "Real part", [RP_Inferred]>;
def RP_RoundAwayOp : RP_Unary<"round_nearest_afz", RP_FloatTensor, "Nearest whole number, ties away from zero">;
def RP_RoundEvenOp : RP_Unary<"round_nearest_even", RP_FloatTensor, "Nearest whole number, ties to even">;
def RP_RsqrtOp : RP_Unary<"rsqrt", RP_InexactTensor, "1 / sqrt(x)">;
def RP_SignOp : RP_Unary<"sign", RP_NumberTensor, "x / |x|; zeros and NaN stay">;
def RP_SineOp : RP_Unary<"sine", RP_InexactTensor, "Sine">;
def RP_SinhOp : RP_Unary<"sinh", RP_InexactTensor, "Hyperbolic sine">;
def RP_SqrtOp : RP_Unary<"sqrt", RP_InexactTensor, "Square root">;
def RP_SquareOp : RP_Unary<"square", RP_NumberTensor, "x * x">;
def RP_TanOp : RP_Unary<"tan", RP_InexactTensor, "Tangent">;
def RP_TanhOp : RP_Unary<"tanh", RP_InexactTensor, "Hyperbolic tangent">;

def RP_AddOp : RP_Binary<"add", RP_Tensor, "Sum; on i1, or">;
def RP_AndOp : RP_Binary<"and", RP_BitsTensor, "Bitwise and">;
def RP_Atan2Op : RP_Binary<"atan2", RP_InexactTensor, "Angle of the point (rhs, lhs)">;
def RP_ComplexOp : RP_Binary<"complex", RP_TensorOf<[F32, F64]>, "lhs + i * rhs", [SameTypeOperands, RP_Inferred]>;
def RP_DivideOp : RP_Binary<"divide", RP_NumberTensor, "Quotient; an integer over 0 is all ones">;
def RP_MaximumOp : RP_Binary<"maximum", RP_Tensor, "The larger one; NaN wins">;
def RP_MinimumOp : RP_Binary<"minimum", RP_Tensor, "The smaller one; NaN wins">;
def RP_MulhiOp : RP_Binary<"mulhi", RP_IntTensor, "The high half of the full product">;
def RP_MultiplyOp : RP_Binary<"multiply", RP_Tensor, "Product; on i1, and">;
def RP_NextAfterOp : RP_Binary<"next_after", RP_FloatTensor, "The value after lhs on the way to rhs">;
def RP_OrOp : RP_Binary<"or", RP_BitsTensor, "Bitwise or">;
def RP_PowerOp : RP_Binary<"power", RP_NumberTensor, "lhs to the power of rhs">;
def RP_RemainderOp : RP_Binary<"remainder", RP_TensorOf<[RP_Int, RP_Float]>, "Remainder with the sign of lhs">;
def RP_ShiftLeftOp : RP_Binary<"shift_left", RP_IntTensor, "Shift toward the top bit">;
def RP_ShiftRightArithmeticOp : RP_Binary<"shift_right_arithmetic", RP_IntTensor, "Shift that repeats the top bit">;
def RP_ShiftRightLogicalOp : RP_Binary<"shift_right_logical", RP_IntTensor, "Shift that brings in zeros">;
def RP_SubtractOp : RP_Binary<"subtract", RP_NumberTensor, "Difference">;
def RP_XorOp : RP_Binary<"xor", RP_BitsTensor, "Bitwise exclusive or">;

def RP_FmaOp : RP_SimpleOp<"fma", "a * b + c, with a single rounding",
    (ins RP_FloatTensor:$a, RP_FloatTensor:$b, RP_FloatTensor:$c), [SameOperandsAndResultType]>;
def RP_SelectOp : RP_SimpleOp<"select", "on_true where pred holds, else on_false",
    (ins RP_BoolTensor:$pred, RP_Tensor:$on_true, RP_Tensor:$on_false), [RP_Inferred]>;
def RP_ClampOp : RP_SimpleOp<"clamp", "minimum(maximum(operand, min), max)",
    (ins RP_Tensor:$min, RP_Tensor:$operand, RP_Tensor:$max), [RP_Inferred]>;

def RP_ConvertOp : RP_Unary<"convert", RP_Tensor, "Conversion with a single rounding",
                            [SameOperandsAndResultShape]> {
  let hasFolder = 1;
}

def RP_BitcastConvertOp : RP_Op<"bitcast_convert", "The same bits as another type", [Pure]> {
  let description = [{
    Between types of different widths, the narrower side has one more dimension,
    the last, which runs from the low bits to the high bits.
  }];
  let tensors = (ins RP_Tensor:$operand);
  let assemblyFormat = "$operand attr-dict `:` custom<SameType>(type($operand), type($result))";
  let hasVerifier = 1;
}

def RP_CompareOp : RP_PointwiseOp<"compare", "Comparison", [SameTypeOperands, RP_Inferred]> {
  let description = [{
    `TOTALORDER` orders floats as -NaN < -inf < -0 < +0 < inf < NaN. Complex
    numbers compare by real part, then by imaginary part.
  }];
  let tensors = (ins RP_Tensor:$lhs, RP_Tensor:$rhs);
  let attributes = (ins RP_DirectionAttr:$comparison_direction,
                        OptionalAttr<RP_OrderingAttr>:$compare_type);
  let assemblyFormat = [{
    $comparison_direction `,` $lhs `,` $rhs (`,` $compare_type^)? attr-dict `:`
    functional-type(operands, results)
  }];
}

def RP_ReducePrecisionOp : RP_PointwiseOp<"reduce_precision",
    "Rounding to fewer exponent and mantissa bits", [SameOperandsAndResultType]> {
  let description = [{
    Rounds the mantissa to nearest even, then turns what lies outside the
    exponent's range into an infinity or a zero. NaNs come back unchanged. It
    equals XLA's op bit for bit.

    ```mlir
    %y = rp.reduce_precision %x, format = e5m10 : tensor<8xf32>
    ```
  }];
  let tensors = (ins RP_FloatTensor:$operand);
  let attributes = (ins ConfinedAttr<I32Attr, [IntPositive]>:$exponent_bits,
                        ConfinedAttr<I32Attr, [IntNonNegative]>:$mantissa_bits);
  let assemblyFormat = [{
    $operand `,` `format` `=` custom<Widths>($exponent_bits, $mantissa_bits)
    attr-dict `:` custom<SameType>(type($operand), type($result))
  }];
  let extraClassDeclaration = [{ Format getRoundingFormat(); }];
  let hasFolder = 1;
}

def RP_RoundOp : RP_Op<"round", "Rounding to any format, in any mode",
    [RP_MayBeStochastic, RP_Pointwise, RP_Inferred]> {
  let description = [{
    Rounds to a format, spelled as on the command line, and keeps the operand's
    type. A block format's blocks run along `axis`, by default the last
    dimension. Without `format`, the first of `parameters` is a scalar format
    chosen at run time, as `rp.format` or `rp::encodeFormatOperand` gives it.

    Stochastic rounding draws its bits from `seed`, `site`, the element's
    position and the last of `parameters` if that is a `tensor<i64>`, which
    counts the times that the op has run. `--rp-seed-roundings` sets all three.
    Each call of the compiled function draws fresh bits. A rounding that may be
    stochastic is not pure, so no pass merges it with another or hoists it.

    ```mlir
    %a = rp.round %x, format = "f8E4M3FN+saturate" : tensor<8xf32>
    %b = rp.round %x, format = bf16 : tensor<8xf32>
    %c = rp.round %x (%format : tensor<4x9xi64>) : tensor<8xf32>
    ```
  }];
  let tensors = (ins RP_FloatTensor:$operand, Variadic<RP_IntTensor>:$parameters);
  let attributes = (ins OptionalAttr<StrAttr>:$format, OptionalAttr<I64Attr>:$axis,
                        OptionalAttr<I64Attr>:$seed, OptionalAttr<I64Attr>:$site);
  let assemblyFormat = [{
    $operand (` ` `(` $parameters^ `:` type($parameters) `)`)?
    (`,` `format` `=` custom<FormatName>($format)^)? attr-dict `:`
    custom<SameType>(type($operand), type($result))
  }];
  let builders = [OpBuilder<(ins "::mlir::Value":$operand, "const Format &":$format)>];
  let extraClassDeclaration = [{
    /// The format, unless it is a run-time operand.
    std::optional<Format> getStaticFormat();
    /// The run-time format, or null.
    ::mlir::Value getFormatOperand();
    /// The count of earlier runs, or null.
    ::mlir::Value getRunCount();
    bool mayBeStochastic();
  }];
  let hasFolder = 1;
}

def RP_FormatOp : RP_Op<"format", "A scalar format as a value", [Pure, RP_Inferred]> {
  let description = [{
    Gives the table that `rp.round` takes as a run-time format.

    ```mlir
    %half = rp.format "f16+stochastic"
    ```
  }];
  let attributes = (ins StrAttr:$format);
  let assemblyFormat = "custom<FormatName>($format) attr-dict";
  let extraClassDeclaration = [{ ::mlir::DenseElementsAttr getTable(); }];
  let hasFolder = 1;
}
