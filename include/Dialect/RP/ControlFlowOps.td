// Loops, branches, groups of ops and calls out of the program.

def RP_ReturnOp : RP_PlainOp<"return", [Pure, Terminator]> {
  let summary = "Ends a region and gives its results";
  let arguments = (ins Variadic<RP_Tensor>:$values);
  let assemblyFormat = "$values attr-dict (`:` type($values)^)?";
}

class RP_FlowOp<string mnemonic, string text>
    : RP_PlainOp<mnemonic, [RecursiveMemoryEffects, RP_Inferred]> {
  let summary = text;
  let results = (outs Variadic<RP_Tensor>:$results);
}

def RP_WhileOp : RP_FlowOp<"while", "Runs `body` on the state for as long as `cond` holds"> {
  let arguments = (ins Variadic<RP_Tensor>:$inputs);
  let regions = (region SizedRegion<1>:$cond, SizedRegion<1>:$body);
  let hasCustomAssemblyFormat = 1;
}

def RP_IfOp : RP_FlowOp<"if", "Runs one of two regions"> {
  let arguments = (ins 0DTensorOf<[I1]>:$pred);
  let regions = (region SizedRegion<1>:$true_branch, SizedRegion<1>:$false_branch);
}

def RP_CaseOp : RP_FlowOp<"case", "Runs the region at an index; out of range, the last"> {
  let arguments = (ins 0DTensorOf<[I32]>:$index);
  let regions = (region VariadicRegion<SizedRegion<1>>:$branches);
}

def RP_FusionOp : RP_RegionOp<"fusion", "Ops that become one kernel",
                              [IsolatedFromAbove, RP_Inferred]> {
  let description = [{
    The body takes the operands as its arguments. No value inside it is stored
    as a whole tensor.
  }];
  let tensors = (ins Variadic<RP_Tensor>:$inputs);
  let assemblyFormat = [{
    `(` $inputs `)` attr-dict-with-keyword $body `:` functional-type($inputs, $results)
  }];
}

def RP_CustomCallOp : RP_Op<"custom_call", "A check of one tensor against another"> {
  let description = [{
    The targets are `check.expect_eq`, `check.expect_close` (3 ULP) and
    `check.expect_almost_eq` (0.001 absolute). A check that fails makes the run
    fail.
  }];
  let tensors = (ins Variadic<RP_Tensor>:$inputs);
  let attributes = (ins StrAttr:$call_target_name);
  let results = (outs Variadic<RP_Tensor>:$results);
  let outputCount = "0";
  let assemblyFormat = [{
    custom<CallTarget>($call_target_name) `(` $inputs `)` attr-dict `:`
    functional-type(operands, results)
  }];
  let hasVerifier = 1;
}
