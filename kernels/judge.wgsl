// The true residual, with all the sums that the stopping rule needs.
// A kernel that uses this defines `row_of`, for a thread's number, and `count`, of those.

const ROUNDOFF = 0x1p-50;  // as in program/operations.py

struct Parameters {
    start: u32,  // these four as in blocks/rows.wgsl. A scalar matrix has only its threads, in `stop`
    stop: u32,
    columns: u32,
    differences: u32,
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

// A row's product with x, as far as it has come.
struct Terms {
    index: u32,
    diagonal: Real,
    product: Real,
    lost: Real,
    bound: Real,  // the magnitudes of its terms, and of b
    row_sum: Real,
    reach: Real,  // those of its entries, without the diagonal
}

fn begin(i: u32, diagonal: Real) -> Terms {
    let product = diagonal * x[i];
    return Terms(i, diagonal, product, Real(0), abs(product) + abs(b[i]), diagonal, Real(0));
}

// Some more terms, by their sum and that of their magnitudes, and their entries likewise.
fn add(row: Terms, terms: vec2<Real>, entries: vec2<Real>) -> Terms {
    let bound = row.bound + terms.y;
    let added = rounded(terms.x - row.lost, bound);
    let total = rounded(row.product + added, bound);
    let lost = rounded(total - row.product, bound) - added;
    return Terms(row.index, row.diagonal, total, lost, bound, row.row_sum + entries.x, row.reach + entries.y);
}

@compute @workgroup_size(GROUP)
fn main(thread: Thread) {
    if halted[0].x != 0u { return; }
    let mean = registers[parameters.mean];
    let weight = registers[parameters.weight];
    var norms = vec4(Real(0));
    var scaled = vec4(Real(0));
    for (var t = thread.grid.x; t < count(); t += thread.groups.x * GROUP) {
        let row = row_of(t);
        let right = b[row.index];
        let bound = row.bound;
        var kept = Real(1);
        if parameters.has_keep != 0u { kept = keep[row.index]; }

        let residual = kept * (right - row.product);
        out[row.index] = residual;
        let level = mean * row.row_sum;
        let factor = kept * (abs(row.product - level) + abs(right - level));
        norms += vec4(factor, (kept * bound) * (kept * bound), residual * residual, abs(residual));
        let size = max(abs(row.diagonal), row.reach) + weight * bound;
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
