// Where a thread is. The host puts type aliases in front of each source:
//   Real    the precision of the data and of the arithmetic
//   Wide    that of operands which may be wider than Real, and of sums over them
//   Out     that of the result
//   Scalar  that of the registers and the partial sums
//   K       where a kernel has one, the count of values in a cell
//   H, W    likewise the rows and the columns of a block

const GROUP = 256u;  // threads in a workgroup
const HEIGHT = 32u;  // rows in a slice

// A kernel that can run on several columns takes its column from the workgroup's x, so that those
// which read the same rows run together. The host then moves each index to this column's part.
var<private> own_column: u32;

// As a whole this is not uniform, so no branch around a barrier may depend on it.
struct Thread {
    @builtin(global_invocation_id) grid: vec3<u32>,
    @builtin(local_invocation_index) lane: u32,
    @builtin(workgroup_id) group: vec3<u32>,
    @builtin(num_workgroups) groups: vec3<u32>,
}
