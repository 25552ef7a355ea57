// out = Ax, b - Ax or x + weight (b - Ax), with sums over the result.
// A kernel that uses this defines `operand`, which gives an element of x.

struct Parameters {
    start: u32,  // the rows to take, counted through the slices
    stop: u32,
    parts: u32,  // threads that share a row, so that a small matrix is not one long wait
    differences: u32,  // the matrix holds row sums in place of its diagonal
    subtracts: u32,
    relaxes: u32,
    sums: u32,
    has_b: u32,
    has_partner: u32,
    first_partial: u32,
}

@group(0) @binding(0) var<uniform> parameters: Parameters;
@group(0) @binding(2) var<storage, read> b: array<Wide>;
@group(0) @binding(3) var<storage, read> weight: array<Real>;
@group(0) @binding(4) var<storage, read> partner: array<Wide>;
@group(0) @binding(5) var<storage, read_write> out: array<Out>;
@group(0) @binding(6) var<storage, read_write> partials: array<vec4<Scalar>>;

var<workgroup> products: array<Real, GROUP>;

fn four_operands(j: vec4<u32>) -> vec4<Real> {
    return vec4(operand(j.x), operand(j.y), operand(j.z), operand(j.w));
}

@compute @workgroup_size(GROUP)
fn main(
    @builtin(local_invocation_index) lane: u32,
    @builtin(workgroup_id) group: vec3<u32>,
    @builtin(num_workgroups) groups: vec3<u32>,
) {
    if halted[group.x].x != 0u { return; }
    own_column = group.x;
    let rows = GROUP / parameters.parts;  // that a workgroup takes at a time
    let part = lane / rows;
    var sums = vec4(Wide(0));
    let start = parameters.start + group.y * rows;
    for (var top = start; top < parameters.stop; top += groups.y * rows) {
        let t = top + lane % rows;
        let row = row_at(min(t, parameters.stop - 1u));
        let i = row.index;
        let finishes = part == 0u && t < parameters.stop;
        let centre = operand(i);
        let diagonal = values[i];
        var right = Wide(0);
        var other = Wide(0);
        var damping = Real(0);
        if parameters.has_b != 0u { right = b[i]; }
        if parameters.has_partner != 0u { other = partner[i]; }
        if parameters.relaxes != 0u { damping = weight[i]; }

        let shift = select(Real(0), centre, parameters.differences != 0u);
        var product = Real(0);
        for (var k = 8u * part; k < row.width; k += 8u * parameters.parts) {
            // Eight at a time, so that a hexahedron's loads all overlap.
            let near = four_columns(row, k);
            let far = four_columns(row, k + 4u);
            product += sum_of(four_values(row, k) * (four_operands(near) - shift))
                + sum_of(four_values(row, k + 4u) * (four_operands(far) - shift));
        }
        if parameters.parts > 1u {
            products[lane] = product;
            workgroupBarrier();
            if finishes {
                for (var k = lane + rows; k < GROUP; k += rows) { product += products[k]; }
            }
            workgroupBarrier();
        }
        if finishes {  // no `continue`: every thread must come to the next turn's barriers together
            var result = Wide(diagonal * centre + product);
            if parameters.subtracts != 0u { result = right - result; }
            if parameters.relaxes != 0u { result = Wide(centre) + Wide(damping) * result; }
            out[i] = Out(result);
            if parameters.sums != 0u {
                sums += vec4(result * right, result * other, result * result, abs(result));
            }
        }
    }
    if parameters.sums != 0u {
        let total = group_fold(lane, sums);
        if lane == 0u { partials[parameters.first_partial + group.y] = total; }
    }
}
