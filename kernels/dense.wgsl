// out = matrix b, for a small matrix stored by columns. Four rows share a workgroup.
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
    let n = parameters.size;
    let top = 4u * group.y;
    let rows = min(top + vec4(0u, 1u, 2u, 3u), vec4(n - 1u));
    var sums = vec4(Wide(0));
    for (var column = lane; column < n; column += GROUP) {
        let at = column * n + rows;
        sums += vec4(matrix[at.x], matrix[at.y], matrix[at.z], matrix[at.w]) * Wide(b[column]);
    }
    let total = vec4<Real>(group_fold(lane, sums));
    if lane == 0u {
        for (var k = 0u; k < 4u && top + k < n; k++) { out[top + k] = total[k]; }
    }
}
