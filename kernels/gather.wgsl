// Segmented sums of indexed values, one to a thread. Each index stands for K values.
// uses: threads common

const NEGATED = 0x80000000u;

struct Parameters {
    size: u32,
    has_offsets: u32,
    weighs: u32,
    n_sources: u32,
}

@group(0) @binding(0) var<uniform> parameters: Parameters;
@group(0) @binding(1) var<storage, read> offsets: array<u32>;
@group(0) @binding(2) var<storage, read> indices: array<u32>;
@group(0) @binding(3) var<storage, read> source: array<Real>;
@group(0) @binding(4) var<storage, read> weight: array<Real>;
@group(0) @binding(5) var<storage, read_write> out: array<Real>;
@group(0) @binding(6) var<storage, read_write> weighted: array<Real>;

// Four at a time, so that the loads overlap.
fn segment_sum(i: u32) -> Real {
    let segment = i / K;
    let lane = segment % HEIGHT;
    let end = offsets[segment / HEIGHT + 1u] + lane;
    var total = Real(0);
    for (var k = offsets[segment / HEIGHT] + lane; k < end; k += 4u * HEIGHT) {
        let wanted = k + HEIGHT * vec4(0u, 1u, 2u, 3u);
        let at = min(wanted, vec4(end - HEIGHT));
        let marked = vec4(indices[at.x], indices[at.y], indices[at.z], indices[at.w]);
        var j = marked & vec4(NEGATED - 1u);
        let is_plain = marked == j;
        if K > 1u { j = min(K * j + i % K, vec4(parameters.n_sources)); }  // padding meets a zero
        let loaded = vec4(source[j.x], source[j.y], source[j.z], source[j.w]);
        let terms = select(vec4(Real(0)), select(-loaded, loaded, is_plain), wanted == at);
        total += (terms.x + terms.y) + (terms.z + terms.w);
    }
    return total;
}

@compute @workgroup_size(GROUP)
fn main(
    @builtin(local_invocation_index) lane: u32,
    @builtin(workgroup_id) group: vec3<u32>,
    @builtin(num_workgroups) groups: vec3<u32>,
) {
    if halted[group.x].x != 0u { return; }
    own_column = group.x;
    for (var i = group.y * GROUP + lane; i < parameters.size; i += groups.y * GROUP) {
        var scale = Real(0);
        if parameters.weighs != 0u { scale = weight[i]; }
        var total: Real;
        if parameters.has_offsets != 0u {
            total = segment_sum(i);
        } else {
            total = source[indices[i]];
        }
        out[i] = total;
        if parameters.weighs != 0u { weighted[i] = scale * total; }
    }
}
