// The ops that several replicas of a program run together.

defvar RP_GroupAttributes = (ins I64ElementsAttr:$replica_groups,
                                 OptionalAttr<RP_ChannelHandle>:$channel_handle,
                                 UnitAttr:$use_global_device_ids,
                                 UnitAttr:$constrain_layout);

def RP_AllReduceOp : RP_RegionOp<"all_reduce",
    "Combines each element with those of the group's other replicas",
    [IsolatedFromAbove, RP_Inferred]> {
  let description = [{
    Each row of `replica_groups` is a group, and -1 fills up a short one. No
    rows means one group of all replicas. A replica in no group keeps its own
    values. The body is applied from the group's first member to its last, so
    every member gets the same bits.

    `channel_handle`, whose `handle` is HLO's `channel_id`,
    `use_global_device_ids` and `constrain_layout` are kept, and change no value:
    a replica has one device, and buffers have one layout.
  }];
  let tensors = (ins Variadic<RP_Tensor>:$inputs);
  let attributes = RP_GroupAttributes;
  let outputCount = "getNumOperands() / 2";
}

def RP_AllGatherOp : RP_Op<"all_gather",
    "Joins the tensors of the group's replicas along a dimension", [NoMemoryEffect]> {
  let description = "The groups are as for `rp.all_reduce`, but all of one size.";
  let tensors = (ins Variadic<RP_Tensor>:$inputs);
  let attributes = !con((ins I64Attr:$all_gather_dim), RP_GroupAttributes);
  let results = (outs Variadic<RP_Tensor>:$results);
  let outputCount = "getNumOperands() / 2";
  let hasVerifier = 1;
}

def RP_ReplicaIdOp : RP_Op<"replica_id", "The number of this replica", [Pure, RP_Inferred]> {
  let assemblyFormat = "attr-dict `:` type($result)";
}
