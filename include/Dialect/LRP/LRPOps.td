#ifndef RP_DIALECT_LRP_LRPOPS_TD
#define RP_DIALECT_LRP_LRPOPS_TD

include "Dialect/RP/RPOps.td"

def LRP_Dialect : Dialect {
  let name = "lrp";
  let cppNamespace = "::rp::lrp";
  let summary = "The `rp` ops on buffers";
  let description = [{
    Each `rp` op has a twin here with the same name, attributes and regions. A
    twin takes its outputs as trailing memref operands and returns nothing. Its
    regions keep their tensor-level `rp` ops. It is valid when the `rp` op on
    tensors of the same shapes is.

    ```mlir
    lrp.add(%a, %b, %sum) : memref<8xf32>, memref<8xf32>, memref<8xf32>
    ```

    A function's arguments say what they are: `lrp.param = N` is parameter N,
    which is only read, `lrp.output = N` is result N, and `lrp.arena` holds the
    temporaries.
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
  let assemblyFormat = "attr-dict";
}

class LRP_FlowOp<string mnemonic, string text, Type selector>
    : Op<LRP_Dialect, mnemonic, [RecursiveMemoryEffects, NoRegionArguments,
                                 SingleBlockImplicitTerminator<"TerminatorOp">]> {
  let summary = text;
  let arguments = (ins Arg<MemRefRankOf<[selector], [0]>, "", [MemRead]>:$selector);
  let assemblyFormat = "`(` $selector `)` attr-dict-with-keyword regions `:` type($selector)";
}

def LRP_WhileOp : LRP_FlowOp<"while",
    "Runs `cond`, which writes the selector, then `body` while that is true", I1> {
  let description = "The loop's state lives in buffers that `body` updates in place.";
  let regions = (region SizedRegion<1>:$cond, SizedRegion<1>:$body);
}

def LRP_IfOp : LRP_FlowOp<"if", "Runs one of two regions", I1> {
  let regions = (region SizedRegion<1>:$true_branch, SizedRegion<1>:$false_branch);
}

def LRP_CaseOp : LRP_FlowOp<"case", "Runs the region at an index; out of range, the last", I32> {
  let regions = (region SizedRegion<1>:$first, VariadicRegion<SizedRegion<1>>:$others);
}

#endif // RP_DIALECT_LRP_LRPOPS_TD
