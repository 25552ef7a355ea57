// Where a thread is. The host puts type aliases in front of each source:
//   Real    the precision of the data and of the arithmetic
//   Wide    that of operands which may be wider than Real, and of sums over them
//   Out     that of the result
//   Scalar  that of the registers and the partial sums

const GROUP = 256u;  // threads in a workgroup

struct Thread {
    @builtin(global_invocation_id) grid: vec3<u32>,
    @builtin(local_invocation_index) lane: u32,
    @builtin(workgroup_id) group: vec3<u32>,
    @builtin(num_workgroups) groups: vec3<u32>,
}
