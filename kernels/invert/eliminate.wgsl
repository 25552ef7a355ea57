// Takes C D⁻¹R from the rows outside the panel, and puts D⁻¹R in its own. An entry to a thread.
// uses: threads common invert/panel

fn term(i: u32, c: u32, j: u32) -> Wide {
    return work[place_in_columns(i, c)] * work[place_in_rows(c, j)];
}

@compute @workgroup_size(GROUP)
fn main(thread: Thread) {
    let n = parameters.n;
    let i = thread.grid.x % n;
    let j = thread.grid.x / n;
    if halted[0].x != 0u || j > n { return; }
    let top = u32(f32(work[TOP]));
    var value = select(entry(i, j), row_sum(i), j == n);
    if is_in_panel(j, top) { value = Wide(0); }
    for (var c = 0u; c < PANEL; c += 4u) {
        value -= (term(i, c, j) + term(i, c + 1u, j)) + (term(i, c + 2u, j) + term(i, c + 3u, j));
    }
    if is_in_panel(i, top) { value = work[place_in_rows(i - top, j)]; }
    if j < n { inverse[j * n + i] = value; } else { work[place_of_sum(i)] = value; }
    if thread.grid.x == 0u { work[NEXT] = Wide(f32(top + PANEL)); }
}
