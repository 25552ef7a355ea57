// What every solver kernel shares. The host puts type aliases in front of each source:
//   Real    the precision of the matrix and of the arithmetic
//   Wide    that of operands which may be wider than Real, and of sums over them
//   Out     that of the result
//   Scalar  that of the registers and the partial sums
// The operations are defined in ldusolve/backends/operations.py.

const GROUP = 256u;  // threads in a workgroup
const HEIGHT = 32u;  // rows in a slice

// Nonzero once a run has halted. The iterations queued behind it then do nothing.
@group(0) @binding(10) var<uniform> halted: vec4<u32>;

struct Thread {
    @builtin(global_invocation_id) grid: vec3<u32>,
    @builtin(local_invocation_index) lane: u32,
    @builtin(workgroup_id) group: vec3<u32>,
    @builtin(num_workgroups) groups: vec3<u32>,
}

// constant * registers[index]
struct Factor {
    constant: f32,
    index: u32,
}
