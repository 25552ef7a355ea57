// Each workgroup inverts the panel's block for itself, and then makes a few columns of D⁻¹R. It
// also sets as many rows of C aside, which the elimination overwrites.
// uses: threads common invert/panel

const CANCELLED = 1e-6;  // as in program/operations.py
const PARTS = GROUP / PANEL;  // threads for each of the panel's rows

var<workgroup> block: array<array<Wide, PANEL>, PANEL>;  // by columns
var<workgroup> shares: array<vec2<Wide>, GROUP>;  // at last, a tile of R

// Leaves in `shares` each row's sum within the block, and the terms that this was made of.
fn sum_rows(lane: u32, top: u32) {
    let i = top + lane % PANEL;
    var own = vec2(Wide(0));
    for (var first = top + PANEL + lane / PANEL; first < parameters.n; first += 4u * PARTS) {
        let j = first + PARTS * vec4(0u, 1u, 2u, 3u);
        let a = vec4(entry(i, j.x), entry(i, j.y), entry(i, j.z), entry(i, j.w));
        let sizes = abs(a);
        own += vec2(-(a.x + a.y) - (a.z + a.w), (sizes.x + sizes.y) + (sizes.z + sizes.w));
    }
    shares[lane] = own;
    workgroupBarrier();
    if lane < PANEL {
        own += vec2(row_sum(i), abs(row_sum(i)));
        for (var other = lane + PANEL; other < GROUP; other += PANEL) { own += shares[other]; }
        shares[lane] = own;
    }
    workgroupBarrier();
}

// One step within the block. A thread has every PARTS-th column of its row.
fn eliminate(lane: u32, k: u32) {
    let r = lane % PANEL;
    let sums = shares[k];
    var pivot = sums;
    for (var first = (k + 1u) & ~3u; first < PANEL; first += 4u) {
        let c = first + vec4(0u, 1u, 2u, 3u);
        let loaded = vec4(block[c.x][k], block[c.y][k], block[c.z][k], block[c.w][k]);
        let a = select(vec4(Wide(0)), loaded, c > vec4(k));
        let sizes = abs(a);
        pivot += vec2(-(a.x + a.y) - (a.z + a.w), (sizes.x + sizes.y) + (sizes.z + sizes.w));
    }
    let reciprocal = select(Wide(0), Wide(1) / pivot.x, abs(pivot.x) > Wide(CANCELLED) * pivot.y);
    let factor = select(block[k][r], Wide(-1), r == k) * reciprocal;
    var results = array<Wide, PANEL / PARTS>();
    for (var turn = 0u; turn < PANEL / PARTS; turn++) {
        let c = lane / PANEL + turn * PARTS;
        let kept = select(block[c][r], Wide(0), r == k || c == k);
        results[turn] = kept - factor * select(block[c][k], Wide(1), c == k);
    }
    workgroupBarrier();
    for (var turn = 0u; turn < PANEL / PARTS; turn++) {
        block[lane / PANEL + turn * PARTS][r] = results[turn];
    }
    if lane < PANEL && r > k { shares[r] += vec2(-factor * sums.x, abs(factor) * sums.y); }
    workgroupBarrier();
}

@compute @workgroup_size(GROUP)
fn main(@builtin(local_invocation_index) lane: u32, @builtin(workgroup_id) group: vec3<u32>) {
    if halted[0].x != 0u { return; }
    let n = parameters.n;
    let top = u32(f32(work[NEXT]));
    let r = lane % PANEL;
    let j = group.x * PARTS + lane / PANEL;
    let own = select(entry(top + r, j), row_sum(top + r), j == n);
    if j < n { work[place_in_columns(j, r)] = entry(j, top + r); }
    for (var c = lane / PANEL; c < PANEL; c += PARTS) { block[c][r] = entry(top + r, top + c); }
    sum_rows(lane, top);
    for (var k = 0u; k < PANEL; k++) { eliminate(lane, k); }

    shares[lane] = vec2(own);
    workgroupBarrier();
    var total = Wide(0);
    for (var c = 0u; c < PANEL; c++) { total += block[c][r] * shares[lane - r + c].x; }
    if is_in_panel(j, top) { total = block[j - top][r]; }
    if j <= n { work[place_in_rows(r, j)] = total; }
    if lane == 0u && group.x == 0u { work[TOP] = Wide(f32(top)); }
}
