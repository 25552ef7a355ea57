// Writes a sliced matrix out in full. Each row gets a workgroup.
// uses: threads common slices invert/panel

@compute @workgroup_size(GROUP)
fn main(@builtin(local_invocation_index) lane: u32, @builtin(workgroup_id) group: vec3<u32>) {
    if halted[0].x != 0u { return; }
    let row = row_at(group.x);
    let n = parameters.n;
    for (var j = lane; j < n; j += GROUP) { inverse[j * n + row.index] = Wide(0); }
    storageBarrier();
    for (var k = lane; k < row.width; k += GROUP) {
        let j = pattern[row.column + row.stride * k] + row.shift;
        let value = values[row.value + HEIGHT * k];
        if value != Real(0) { inverse[j * n + row.index] = Wide(value); }
    }
    if lane == 0u { work[place_of_sum(row.index)] = Wide(values[row.index]); }
    if lane == 0u && group.x == 0u { work[NEXT] = Wide(0); }
}
