// The Schur update A ← A − C D⁻¹R outside the panel, and R ← D⁻¹R in it. A thread has four columns.
// uses: threads common invert/panel

fn store(i: u32, j: u32, top: u32, taken: Wide) {
    let n = parameters.n;
    if j > n { return; }
    var value = select(select(entry(i, j), row_sum(i), j == n), Wide(0), is_in_panel(j, top)) - taken;
    if is_in_panel(i, top) { value = work[place_in_rows(i - top, j)]; }
    if j < n { inverse[j * n + i] = value; } else { work[place_of_sum(i)] = value; }
}

var<workgroup> rows: array<vec4<Wide>, PANEL>;  // those columns of D⁻¹R

@compute @workgroup_size(GROUP)
fn main(@builtin(local_invocation_index) lane: u32, @builtin(workgroup_id) group: vec3<u32>) {
    if halted[0].x != 0u { return; }
    let n = parameters.n;
    let tiles = (n + GROUP - 1u) / GROUP;
    let i = group.x % tiles * GROUP + lane;
    let j = group.x / tiles * 4u;
    let top = u32(f32(work[TOP]));
    if lane < PANEL {
        let at = place_in_rows(lane, 0u) + PANEL * min(j + vec4(0u, 1u, 2u, 3u), vec4(n));
        rows[lane] = vec4(work[at.x], work[at.y], work[at.z], work[at.w]);
    }
    workgroupBarrier();
    if i >= n { return; }
    var taken = vec4(Wide(0));
    for (var c = 0u; c < PANEL; c++) { taken += work[place_in_columns(i, c)] * rows[c]; }
    store(i, j, top, taken.x);
    store(i, j + 1u, top, taken.y);
    store(i, j + 2u, top, taken.z);
    store(i, j + 3u, top, taken.w);
    if i == 0u && j == 0u { work[NEXT] = Wide(f32(top + PANEL)); }
}
