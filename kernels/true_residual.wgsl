// The true residual, with all the sums that the stopping rule needs.
// uses: threads common slices fold

const ROUNDOFF = 0x1p-50;  // as in program/operations.py

struct Parameters {
    threads: u32,
    has_keep: u32,
    mean: u32,  // a register, like the next
    weight: u32,
    first_norm: u32,
    first_scaled: u32,
}

@group(0) @binding(0) var<uniform> parameters: Parameters;
@group(0) @binding(1) var<storage, read> registers: array<Real>;
@group(0) @binding(2) var<storage, read> x: array<Real>;
@group(0) @binding(3) var<storage, read> b: array<Real>;
@group(0) @binding(4) var<storage, read> keep: array<Real>;
@group(0) @binding(5) var<storage, read_write> out: array<Real>;
@group(0) @binding(6) var<storage, read_write> partials: array<vec4<Real>>;

// The value itself, as `bound` exceeds it. NVIDIA's and Mesa's compilers would otherwise simplify a
// compensated sum to a plain one.
fn rounded(value: Real, bound: Real) -> Real {
    return max(value, Real(-4) * bound);
}

@compute @workgroup_size(GROUP)
fn main(thread: Thread) {
    if halted[0].x != 0u { return; }
    let mean = registers[parameters.mean];
    let weight = registers[parameters.weight];
    var norms = vec4(Real(0));
    var scaled = vec4(Real(0));
    for (var t = thread.grid.x; t < parameters.threads; t += thread.groups.x * GROUP) {
        let row = row_at(t);
        let i = row.index;
        let diagonal = values[i];
        let right = b[i];
        var kept = Real(1);
        if parameters.has_keep != 0u { kept = keep[i]; }

        var row_sum = diagonal;
        var reach = Real(0);
        var lost = Real(0);
        var product = diagonal * x[i];
        var bound = abs(product) + abs(right);
        for (var k = 0u; k < row.width; k += 4u) {
            let j = four_columns(row, k);
            let entries = four_values(row, k);
            let terms = entries * vec4(x[j.x], x[j.y], x[j.z], x[j.w]);
            bound += sum_of(abs(terms));
            let added = rounded(sum_of(terms) - lost, bound);
            let total = rounded(product + added, bound);
            lost = rounded(total - product, bound) - added;
            product = total;
            row_sum += sum_of(entries);
            reach += sum_of(abs(entries));
        }

        let residual = kept * (right - product);
        out[i] = residual;
        let level = mean * row_sum;
        let factor = kept * (abs(product - level) + abs(right - level));
        norms += vec4(factor, (kept * bound) * (kept * bound), residual * residual, abs(residual));
        let size = max(abs(diagonal), reach) + weight * bound;
        if size != Real(0) && bound != Real(0) {  // padding is all zeros
            let excess = max(abs(residual) - ROUNDOFF * bound, Real(0));
            let ratios = vec4(vec3(residual, bound, right) * (Real(1) / size), excess);
            scaled += ratios * ratios;
        }
    }
    let first = group_fold(thread.lane, norms);
    workgroupBarrier();
    let second = group_fold(thread.lane, scaled);
    if thread.lane == 0u {
        partials[parameters.first_norm + thread.group.x] = first;
        partials[parameters.first_scaled + thread.group.x] = second;
    }
}
