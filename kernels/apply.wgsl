// out = Ax, b - Ax or x + weight (b - Ax), with sums over the result.
// uses: common slices sums

struct Parameters {
    threads: u32,
    differences: u32,  // the matrix holds row sums in place of its diagonal
    subtracts: u32,
    relaxes: u32,
    sums: u32,
    has_b: u32,
    has_partner: u32,
    first_partial: u32,
}

@group(0) @binding(0) var<uniform> parameters: Parameters;
@group(0) @binding(1) var<storage, read> x: array<Real>;
@group(0) @binding(2) var<storage, read> b: array<Wide>;
@group(0) @binding(3) var<storage, read> weight: array<Real>;
@group(0) @binding(4) var<storage, read> partner: array<Wide>;
@group(0) @binding(5) var<storage, read_write> out: array<Out>;
@group(0) @binding(6) var<storage, read_write> partials: array<vec4<Scalar>>;

@compute @workgroup_size(GROUP)
fn main(thread: Thread) {
    if halted.x != 0u { return; }
    var sums = vec4(Wide(0));
    for (var t = thread.grid.x; t < parameters.threads; t += thread.groups.x * GROUP) {
        let row = row_at(t);
        let i = row.index;
        let centre = x[i];
        let diagonal = values[i];
        var right = Wide(0);
        var other = Wide(0);
        var damping = Real(0);
        if parameters.has_b != 0u { right = b[i]; }
        if parameters.has_partner != 0u { other = partner[i]; }
        if parameters.relaxes != 0u { damping = weight[i]; }

        let shift = select(Real(0), centre, parameters.differences != 0u);
        var product = Real(0);
        for (var k = 0u; k < row.width; k += 4u) {
            let j = four_columns(row, k);
            let others = vec4(x[j.x], x[j.y], x[j.z], x[j.w]);
            product += sum_of(four_values(row, k) * (others - shift));
        }

        var result = Wide(diagonal * centre + product);
        if parameters.subtracts != 0u { result = right - result; }
        if parameters.relaxes != 0u { result = Wide(centre) + Wide(damping) * result; }
        out[i] = Out(result);
        if parameters.sums != 0u {
            sums += vec4(result * right, result * other, result * result, abs(result));
        }
    }
    if parameters.sums != 0u {
        let total = group_sum(thread.lane, sums);
        if thread.lane == 0u { partials[parameters.first_partial + thread.group.x] = total; }
    }
}
