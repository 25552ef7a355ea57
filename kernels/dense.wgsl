// out = matrix b, for a small matrix stored by columns. Each row gets a workgroup.
// uses: threads common fold

struct Parameters {
    size: u32,
}

@group(0) @binding(0) var<uniform> parameters: Parameters;
@group(0) @binding(1) var<storage, read> matrix: array<Wide>;
@group(0) @binding(2) var<storage, read> b: array<Real>;
@group(0) @binding(3) var<storage, read_write> out: array<Real>;

@compute @workgroup_size(GROUP)
fn main(
    @builtin(local_invocation_index) lane: u32,
    @builtin(workgroup_id) group: vec3<u32>,
    @builtin(num_workgroups) groups: vec3<u32>,
) {
    if halted[group.x].x != 0u { return; }
    own_column = group.x;
    let row = group.y;
    var sums = vec4(Wide(0));
    for (var column = lane; column < parameters.size; column += GROUP) {
        sums.x += matrix[column * parameters.size + row] * Wide(b[column]);
    }
    let total = group_fold(lane, sums);
    if lane == 0u { out[row] = Real(total.x); }
}
