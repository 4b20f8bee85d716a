// The `lrp` dialect: a twin for each `rp` op, and control flow on buffers.

#ifndef RP_DIALECT_LRP_LRPOPS_TD
#define RP_DIALECT_LRP_LRPOPS_TD

include "rp/Dialect/RP/RPOps.td"

def LRP_Dialect : Dialect {
  let name = "lrp";
  let cppNamespace = "::rp::lrp";
  let summary = "The `rp` ops on buffers";
  let description = [{
    Each `rp` op except `while`, `if`, `case` and `return` has a twin here: the
    same op on buffers. A twin is derived from its `rp` op by these rules:

    - It has the same name, attributes and regions. The regions keep their `rp`
      ops on tensors, and use no value from outside.
    - Its operands are the op's operands and then its results, as row-major
      memrefs of static shape. It returns nothing.
    - It reads the operand buffers and writes the result buffers.
    - It is valid when the `rp` op on tensors of the same shapes is, and gives
      that op's values, once `--rp-split-sums` has run.
    - It is written as `lrp.NAME(buffers) {attributes} regions : types`.

    ```mlir
    func.func @sum(%a: memref<8xf32>, %b: memref<8xf32>, %sum: memref<8xf32>) {
      lrp.add(%a, %b, %sum) : memref<8xf32>, memref<8xf32>, memref<8xf32>
      return
    }
    ```

    Attributes give the role of each function argument: `lrp.param = N` is
    parameter N, which is read-only, `lrp.output = N` is result N, and
    `lrp.arena` holds the temporaries. With symbolic sizes, `lrp.arena` is a map
    that gives their bytes.

    The ops below are not twins, and are defined only in this dialect.
  }];
  let dependentDialects = ["::rp::RPDialect", "::mlir::memref::MemRefDialect"];
}

def LRP_Buffer : RP_Limited<StaticShapeMemRefOf<[RP_Bool, RP_Int, RP_Float, RP_Complex]>>;

def LRP_TwinInterface : OpInterface<"TwinOp"> {
  let cppNamespace = "::rp::lrp";
  let description = "An `rp` op on buffers: it reads its inputs and writes its outputs.";
  let methods = [InterfaceMethod<"How many trailing operands are outputs.",
                                 "unsigned", "getNumOutputs">];
  let extraSharedClassDeclaration = [{
    ::mlir::OperandRange getInputs() {
      return $_op->getOperands().drop_back($_op.getNumOutputs());
    }
    ::mlir::OperandRange getOutputs() {
      return $_op->getOperands().take_back($_op.getNumOutputs());
    }
  }];
  let verify = [{ return ::rp::lrp::verifyTwin($_op); }];
  let verifyWithRegions = 1;
}

class LRP_Twin<RP_Op op>
    : Op<LRP_Dialect, op.opName, [LRP_TwinInterface, MemoryEffectsOpInterface]> {
  let summary = "`rp." # op.opName # "` on buffers";
  let arguments = !con((ins Variadic<LRP_Buffer>:$buffers), op.attributes);
  let regions = op.regions;
  let assemblyFormat = "`(` $buffers `)` " #
      !if(!empty(op.regions), "attr-dict", "attr-dict-with-keyword regions") #
      " `:` type($buffers)";
  let extraClassDeclaration = "unsigned getNumOutputs() { return " # op.outputCount # "; }" # [{
    void getEffects(::rp::lrp::Effects &effects) { getTwinEffects(*this, effects); }
  }];
}

foreach op = !instances<RP_Op>() in
  def "L" # !cast<string>(op) : LRP_Twin<op>;

def LRP_TerminatorOp : Op<LRP_Dialect, "terminator", [Pure, Terminator]> {
  let summary = "Ends a region of `lrp` ops";
  let description = [{
    The terminator has no operands, because results are written to buffers. It
    may be omitted.

    ```mlir
    func.func @nothing(%p: memref<i1>) {
      lrp.if(%p) { lrp.terminator }, { lrp.terminator } : memref<i1>
      return
    }
    ```
  }];
  let assemblyFormat = "attr-dict";
}

def LRP_OffsetOp : Op<LRP_Dialect, "offset", [Pure]> {
  let summary = "A place in the arena that depends on symbolic sizes";
  let description = [{
    The map's symbols are the module's `rp.sizes`.

    ```mlir
    func.func @place() -> index {
      %place = lrp.offset affine_map<() -> (64)>
      return %place : index
    }
    ```
  }];
  let arguments = (ins AffineMapAttr:$bytes);
  let results = (outs Index:$result);
  let assemblyFormat = "$bytes attr-dict";
  let hasVerifier = 1;
}

class LRP_FlowOp<string mnemonic, string text, Type selector>
    : Op<LRP_Dialect, mnemonic, [RecursiveMemoryEffects, NoRegionArguments,
                                 SingleBlockImplicitTerminator<"TerminatorOp">]> {
  let summary = text;
  let arguments = (ins Arg<MemRefRankOf<[selector], [0]>, "", [MemRead]>:$selector);
  let assemblyFormat = "`(` $selector `)` attr-dict-with-keyword regions `:` type($selector)";
}

def LRP_WhileOp : LRP_FlowOp<"while",
    "Runs `cond`, which writes the selector, and then `body`, while the selector is true", I1> {
  let description = [{
    The loop's state lives in buffers that `body` updates in place.

    ```mlir
    func.func @double(%n: memref<i32>, %limit: memref<i32>, %more: memref<i1>) {
      lrp.while(%more) {
        lrp.compare(%n, %limit, %more) {comparison_direction = #rp<comparison_direction LT>}
            : memref<i32>, memref<i32>, memref<i1>
      }, {
        lrp.add(%n, %n, %n) : memref<i32>, memref<i32>, memref<i32>
      } : memref<i1>
      return
    }
    ```
  }];
  let regions = (region SizedRegion<1>:$cond, SizedRegion<1>:$body);
}

def LRP_IfOp : LRP_FlowOp<"if", "Runs one of two regions", I1> {
  let description = [{
    Both regions leave their results in the same buffers.

    ```mlir
    func.func @flip(%p: memref<i1>, %x: memref<8xf32>, %y: memref<8xf32>) {
      lrp.if(%p) {
        lrp.negate(%x, %y) : memref<8xf32>, memref<8xf32>
      }, {
        lrp.copy(%x, %y) : memref<8xf32>, memref<8xf32>
      } : memref<i1>
      return
    }
    ```
  }];
  let regions = (region SizedRegion<1>:$true_branch, SizedRegion<1>:$false_branch);
}

def LRP_CaseOp : LRP_FlowOp<"case", "Runs the region at an index, or the last region if the index is out of range", I32> {
  let description = [{
    All regions leave their results in the same buffers.

    ```mlir
    func.func @pick(%i: memref<i32>, %x: memref<8xf32>, %y: memref<8xf32>) {
      lrp.case(%i) {
        lrp.sine(%x, %y) : memref<8xf32>, memref<8xf32>
      }, {
        lrp.cosine(%x, %y) : memref<8xf32>, memref<8xf32>
      } : memref<i32>
      return
    }
    ```
  }];
  let regions = (region SizedRegion<1>:$first, VariadicRegion<SizedRegion<1>>:$others);
}

#endif // RP_DIALECT_LRP_LRPOPS_TD
