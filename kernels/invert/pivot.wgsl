// Each workgroup inverts the panel's block for itself, and then makes a few columns of D⁻¹R. It
// also sets as many rows of C aside, which the elimination overwrites.
// A pivot is its row's sum less the entries to its right. Each vec2 holds such a sum, and the sum of
// the magnitudes of its terms.
// uses: threads common invert/panel

const CANCELLED = 1e-6;  // as in program/operations.py
const PARTS = GROUP / PANEL;  // threads for each of the panel's rows

// A thread keeps four entries of the block, side by side in a row. For each step they show the
// pivot's row and column, on alternate sides, so that one barrier is enough.
var<workgroup> pivot_row: array<array<vec4<Wide>, PARTS>, 2>;
var<workgroup> pivot_column: array<array<Wide, PANEL>, 2>;
var<workgroup> pivot_shares: array<array<vec2<Wide>, PARTS + 1>, 2>;  // the last is the row's sum

var<workgroup> shares: array<vec2<Wide>, GROUP>;  // at last, a tile of R
var<workgroup> block: array<array<vec4<Wide>, PANEL>, PARTS>;

const FOUR = vec4(0u, 1u, 2u, 3u);

fn four_entries(i: u32, j: vec4<u32>) -> vec4<Wide> {
    return vec4(entry(i, j.x), entry(i, j.y), entry(i, j.z), entry(i, j.w));
}

fn sum_of(a: vec4<Wide>) -> Wide {
    return (a.x + a.y) + (a.z + a.w);
}

// What these off-diagonals add to their row's pivot.
fn share_of(a: vec4<Wide>) -> vec2<Wide> {
    return vec2(-sum_of(a), sum_of(abs(a)));
}

// The sum of this thread's row within the block, and the terms that this is made of.
fn sum_row(lane: u32, top: u32) -> vec2<Wide> {
    let i = top + lane % PANEL;
    var own = vec2(Wide(0));
    for (var j = top + PANEL + 4u * (lane / PANEL); j < parameters.n; j += 4u * PANEL) {
        let at = j + FOUR;
        own += (share_of(four_entries(i, at)) + share_of(four_entries(i, at + PANEL)))
            + (share_of(four_entries(i, at + 2u * PANEL)) + share_of(four_entries(i, at + 3u * PANEL)));
    }
    shares[lane] = own;
    own = vec2(row_sum(i), abs(row_sum(i)));
    workgroupBarrier();
    for (var other = lane % PANEL; other < GROUP; other += PANEL) { own += shares[other]; }
    return own;
}

@compute @workgroup_size(GROUP)
fn main(@builtin(local_invocation_index) lane: u32, @builtin(workgroup_id) group: vec3<u32>) {
    if halted[0].x != 0u { return; }
    let n = parameters.n;
    let top = u32(f32(work[NEXT]));
    let r = lane % PANEL;
    let part = lane / PANEL;
    let j = group.x * PARTS + part;
    let columns = 4u * part + FOUR;
    let tile = select(entry(top + r, j), row_sum(top + r), j == n);
    let column_entry = entry(j, top + r);
    var own = four_entries(top + r, top + columns);
    var sums = sum_row(lane, top);
    if j < n { work[place_in_columns(j, r)] = column_entry; }

    let zeros = vec4(Wide(0));
    for (var k = 0u; k < PANEL; k++) {
        let side = k % 2u;
        let is_pivot = columns == vec4(k);
        if r == k {
            pivot_row[side][part] = select(own, vec4(Wide(1)), is_pivot);
            pivot_shares[side][part] = share_of(select(zeros, own, columns > vec4(k)));
            if part == 0u { pivot_shares[side][PARTS] = sums; }
        }
        if part == k / 4u { pivot_column[side][r] = sum_of(select(zeros, own, is_pivot)); }
        workgroupBarrier();
        let found = pivot_shares[side];
        let pivot = ((found[0] + found[1]) + (found[2] + found[3])) + ((found[4] + found[5]) + (found[6] + found[7]))
            + found[PARTS];
        let reciprocal = select(Wide(0), Wide(1) / pivot.x, abs(pivot.x) > Wide(CANCELLED) * pivot.y);
        let factor = select(pivot_column[side][r], Wide(-1), r == k) * reciprocal;
        own = select(select(own, zeros, is_pivot), zeros, r == k) - factor * pivot_row[side][part];
        sums += vec2(-factor, abs(factor)) * found[PARTS];
    }

    block[part][r] = own;
    shares[lane] = vec2(tile);
    workgroupBarrier();
    var total = Wide(0);
    for (var other = 0u; other < PARTS; other++) {
        let at = lane - r + 4u * other;
        let right = vec4(shares[at].x, shares[at + 1u].x, shares[at + 2u].x, shares[at + 3u].x);
        let unit = select(zeros, vec4(Wide(1)), top + 4u * other + FOUR == vec4(j));
        total += sum_of(block[other][r] * select(right, unit, is_in_panel(j, top)));
    }
    if j <= n { work[place_in_rows(r, j)] = total; }
    if lane == 0u && group.x == 0u { work[TOP] = Wide(f32(top)); }
}
