// out = matrix x, for compressed rows of H×W blocks. Several threads may share a row.
// uses: threads common

struct Parameters {
    size: u32,
    parts: u32,    // threads for each row
    columns: u32,  // where those begin in the pattern
    n_own: u32,    // values of x, after which its ghosts lie a gap further on
    gap: u32,
    adds: u32,
}

@group(0) @binding(0) var<uniform> parameters: Parameters;
@group(0) @binding(1) var<storage, read> pattern: array<u32>;
@group(0) @binding(2) var<storage, read> values: array<Real>;
@group(0) @binding(3) var<storage, read> x: array<Wide>;
@group(0) @binding(4) var<storage, read_write> out: array<Out>;

var<workgroup> shares: array<Out, GROUP>;

@compute @workgroup_size(GROUP)
fn main(
    @builtin(local_invocation_index) lane: u32,
    @builtin(workgroup_id) group: vec3<u32>,
    @builtin(num_workgroups) groups: vec3<u32>,
) {
    if halted[0].x != 0u { return; }
    let rows = GROUP / parameters.parts;  // in a workgroup
    for (var top = group.x * rows; top < parameters.size; top += groups.x * rows) {
        let row = top + lane % rows;
        var total = Out(0);
        if row < parameters.size {
            let end = pattern[row / H + 1u];
            for (var k = pattern[row / H] + lane / rows; k < end; k += parameters.parts) {
                var at = W * pattern[parameters.columns + k];
                at += select(0u, parameters.gap, at >= parameters.n_own);
                for (var j = 0u; j < W; j++) { total += Out(values[H * (W * k + j) + row % H]) * Out(x[at + j]); }
            }
        }
        shares[lane] = total;
        workgroupBarrier();
        if lane < rows && row < parameters.size {
            for (var other = lane + rows; other < GROUP; other += rows) { total += shares[other]; }
            if parameters.adds != 0u { total += out[row]; }
            out[row] = total;
        }
        workgroupBarrier();
    }
}
