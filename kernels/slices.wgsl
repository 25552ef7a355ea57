// Reads a matrix in the sliced layout of ldusolve/program/layout.py, one row to a thread.

@group(0) @binding(11) var<storage, read> pattern: array<u32>;
@group(0) @binding(12) var<storage, read> values: array<Real>;

struct Row {
    index: u32,
    width: u32,
    value: u32,   // where its first value is
    column: u32,  // where its first column is
    stride: u32,  // from one column to the next
    shift: u32,   // added to a banded slice's shared columns
}

// The row of the given thread, counted through all slices.
fn row_at(thread: u32) -> Row {
    let header = 4u * (thread / HEIGHT);
    let lane = thread % HEIGHT;
    let shape = pattern[header + 3u];
    let banded = (shape & 1u) == 1u;
    return Row(
        pattern[header] + lane,
        shape >> 1u,
        pattern[header + 1u] + lane,
        pattern[header + 2u] + select(lane, 0u, banded),
        select(HEIGHT, 1u, banded),
        select(0u, lane, banded),
    );
}

// Rows are read four entries at a time, so that their loads overlap. Past the row's end
// the last column repeats, with a value of zero.
fn steps_from(row: Row, first: u32) -> vec4<u32> {
    return min(first + vec4(0u, 1u, 2u, 3u), vec4(row.width - 1u));
}

fn four_values(row: Row, first: u32) -> vec4<Real> {
    let at = row.value + HEIGHT * steps_from(row, first);
    let loaded = vec4(values[at.x], values[at.y], values[at.z], values[at.w]);
    return select(vec4(Real(0)), loaded, first + vec4(0u, 1u, 2u, 3u) < vec4(row.width));
}

fn four_columns(row: Row, first: u32) -> vec4<u32> {
    let at = row.column + row.stride * steps_from(row, first);
    return row.shift + vec4(pattern[at.x], pattern[at.y], pattern[at.z], pattern[at.w]);
}

fn sum_of(terms: vec4<Real>) -> Real {
    return (terms.x + terms.y) + (terms.z + terms.w);
}
