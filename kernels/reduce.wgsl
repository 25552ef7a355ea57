// Folds rows of four values into one row for each workgroup.
// uses: threads fold

struct Parameters {
    size: u32,
    folding: u32,
    first_out: u32,
}

@group(0) @binding(0) var<uniform> parameters: Parameters;
@group(0) @binding(1) var<storage, read> identity: Real;
@group(0) @binding(2) var<storage, read> rows: array<vec4<Real>>;
@group(0) @binding(3) var<storage, read_write> out: array<vec4<Real>>;

@compute @workgroup_size(GROUP)
fn main(thread: Thread) {
    folding = parameters.folding;
    let stride = thread.groups.x * GROUP;
    var total = vec4(identity);
    var i = thread.grid.x;
    for (; i + 3u * stride < parameters.size; i += 4u * stride) {  // so that four loads overlap
        let four = array(rows[i], rows[i + stride], rows[i + 2u * stride], rows[i + 3u * stride]);
        total = join(total, join(join(four[0], four[1]), join(four[2], four[3])));
    }
    for (; i < parameters.size; i += stride) { total = join(total, rows[i]); }
    total = group_fold(thread.lane, total);
    if thread.lane == 0u { out[parameters.first_out + thread.group.x] = total; }
}
