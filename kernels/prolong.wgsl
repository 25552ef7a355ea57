// out[i] += (alpha x + beta y)[parents[i]], where each index stands for K values
// uses: threads common

struct Parameters {
    @align(16) alpha: Factor,
    @align(16) beta: Factor,  // a constant of 0 leaves y out
    @align(16) size: u32,
    n_sources: u32,
}

@group(0) @binding(0) var<uniform> parameters: Parameters;
@group(0) @binding(1) var<storage, read> registers: array<Scalar>;
@group(0) @binding(2) var<storage, read> parents: array<u32>;
@group(0) @binding(3) var<storage, read> x: array<Real>;
@group(0) @binding(4) var<storage, read> y: array<Real>;
@group(0) @binding(5) var<storage, read_write> out: array<Real>;

@compute @workgroup_size(GROUP)
fn main(
    @builtin(local_invocation_index) lane: u32,
    @builtin(workgroup_id) group: vec3<u32>,
    @builtin(num_workgroups) groups: vec3<u32>,
) {
    if halted[group.x].x != 0u { return; }
    own_column = group.x;
    let alpha = Real(Scalar(parameters.alpha.constant) * registers[parameters.alpha.index]);
    let beta = Real(Scalar(parameters.beta.constant) * registers[parameters.beta.index]);
    for (var i = group.y * GROUP + lane; i < parameters.size; i += groups.y * GROUP) {
        var parent = parents[i / K];
        if K > 1u { parent = min(K * parent + i % K, parameters.n_sources); }  // or a zero
        let old = out[i];
        var second = Real(0);
        if parameters.beta.constant != 0f { second = y[parent]; }
        out[i] = old + (alpha * x[parent] + beta * second);
    }
}
