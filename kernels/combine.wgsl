// out = weight (own out + alpha x + beta y), with sums over the result.
// uses: threads common fold

struct Parameters {
    @align(16) own: Factor,  // a constant of 0 leaves a term out
    @align(16) alpha: Factor,
    @align(16) beta: Factor,
    @align(16) size: u32,
    stores: u32,
    weighs: u32,
    sums: u32,
    has_u: u32,
    has_v: u32,
    first_partial: u32,
}

@group(0) @binding(0) var<uniform> parameters: Parameters;
@group(0) @binding(1) var<storage, read> registers: array<Scalar>;
@group(0) @binding(2) var<storage, read> x: array<Wide>;
@group(0) @binding(3) var<storage, read> y: array<Wide>;
@group(0) @binding(4) var<storage, read> weight: array<Real>;
@group(0) @binding(5) var<storage, read> u: array<Real>;
@group(0) @binding(6) var<storage, read> v: array<Real>;
@group(0) @binding(7) var<storage, read_write> out: array<Real>;
@group(0) @binding(8) var<storage, read_write> partials: array<vec4<Scalar>>;

fn value_of(factor: Factor) -> Scalar {
    return Scalar(factor.constant) * registers[factor.index];
}

@compute @workgroup_size(GROUP)
fn main(
    @builtin(local_invocation_index) lane: u32,
    @builtin(workgroup_id) group: vec3<u32>,
    @builtin(num_workgroups) groups: vec3<u32>,
) {
    if halted[group.x].x != 0u { return; }
    own_column = group.x;
    let own = Real(value_of(parameters.own));
    let alpha = Wide(value_of(parameters.alpha));
    let beta = Wide(value_of(parameters.beta));
    var sums = vec4(Real(0));
    for (var i = group.y * GROUP + lane; i < parameters.size; i += groups.y * GROUP) {
        // All loads come before any use, so that they overlap.
        var old = Real(0);
        var terms = vec2(Wide(0));
        var partners = vec2(Real(0));
        var scale = Real(1);
        if parameters.own.constant != 0f { old = out[i]; }
        if parameters.alpha.constant != 0f { terms.x = x[i]; }
        if parameters.beta.constant != 0f { terms.y = y[i]; }
        if parameters.weighs != 0u { scale = weight[i]; }
        if parameters.has_u != 0u { partners.x = u[i]; }
        if parameters.has_v != 0u { partners.y = v[i]; }

        let result = scale * (own * old + Real(alpha * terms.x) + Real(beta * terms.y));
        if parameters.stores != 0u { out[i] = result; }
        if parameters.sums != 0u { sums += vec4(result * partners, result * result, abs(result)); }
    }
    if parameters.sums != 0u {
        let total = group_fold(lane, vec4<Wide>(sums));
        if lane == 0u { partials[parameters.first_partial + group.y] = total; }
    }
}
