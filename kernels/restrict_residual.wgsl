// Segmented sums of b - Ax, which saves a dispatch of apply.wgsl before gather.wgsl.
// uses: threads common slices

const MEMBERS = 8u;  // of a segment, that are taken at once
const NEGATED = 0x80000000u;

struct Parameters {
    size: u32,
    rows: u32,   // of the matrix; padding points past them
    parts: u32,  // threads that share a row
    differences: u32,
}

@group(0) @binding(0) var<uniform> parameters: Parameters;
@group(0) @binding(1) var<storage, read> x: array<Real>;
@group(0) @binding(2) var<storage, read> b: array<Real>;
@group(0) @binding(3) var<storage, read> offsets: array<u32>;
@group(0) @binding(4) var<storage, read> indices: array<u32>;
@group(0) @binding(5) var<storage, read> weight: array<Real>;
@group(0) @binding(6) var<storage, read_write> out: array<Real>;
@group(0) @binding(7) var<storage, read_write> weighted: array<Real>;

var<workgroup> shares: array<Real, GROUP>;

// One part's share of a row's residual.
fn share_of(i: u32, part: u32) -> Real {
    let row = row_at(i);
    let centre = x[i];
    let shift = select(Real(0), centre, parameters.differences != 0u);
    var share = select(Real(0), b[i] - values[i] * centre, part == 0u);
    for (var k = 4u * part; k < row.width; k += 4u * parameters.parts) {
        let j = four_columns(row, k);
        share -= sum_of(four_values(row, k) * (vec4(x[j.x], x[j.y], x[j.z], x[j.w]) - shift));
    }
    return share;
}

@compute @workgroup_size(GROUP)
fn main(@builtin(local_invocation_index) lane: u32, @builtin(workgroup_id) group: vec3<u32>) {
    if halted[group.x].x != 0u { return; }
    own_column = group.x;
    let threads = MEMBERS * parameters.parts;  // for each segment
    let segment = (group.y * GROUP + lane) / threads;
    var total = Real(0);
    var scale = Real(0);
    if segment < parameters.size {
        scale = weight[segment];
        let end = offsets[segment / HEIGHT + 1u];
        let first = offsets[segment / HEIGHT] + segment % HEIGHT + HEIGHT * (lane % MEMBERS);
        for (var k = first; k < end; k += HEIGHT * MEMBERS) {
            let i = indices[k] & (NEGATED - 1u);
            if i < parameters.rows {
                let share = share_of(i, lane % threads / MEMBERS);
                total += select(-share, share, indices[k] == i);
            }
        }
    }
    shares[lane] = total;
    workgroupBarrier();
    if lane % threads == 0u && segment < parameters.size {
        total = Real(0);
        for (var k = lane; k < lane + threads; k += 4u) {
            total += sum_of(vec4(shares[k], shares[k + 1u], shares[k + 2u], shares[k + 3u]));
        }
        out[segment] = total;
        weighted[segment] = scale * total;
    }
}
