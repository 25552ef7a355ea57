// Reads a matrix with K×K blocks, as ldusolve/program/layout.py lays it out.
// Each kernel's parameters begin with:
//   start, stop  the headers to take
//   columns      where block 0 would have its column in the pattern
//   differences  whether the matrix holds row sums in place of its diagonal

const EARLIER = 1u;  // the runs of a cell's blocks
const LATER = 2u;
const OUTER = 3u;
const CELLS = GROUP / K;  // in a workgroup whose threads each have a row

@group(0) @binding(11) var<storage, read> pattern: array<u32>;
@group(0) @binding(12) var<storage, read> values: array<Real>;

fn cell_at(header: u32) -> u32 {
    return pattern[4u * header];
}

// The first block of a run, and its end.
fn run_at(header: u32, run: u32) -> vec2<u32> {
    return vec2(pattern[4u * header + run], pattern[4u * header + 4u + run]);
}

// Where the unknowns that a block multiplies begin.
fn column_of(block: u32) -> u32 {
    return pattern[parameters.columns + block];
}

fn entry(block: u32, i: u32, j: u32) -> Real {
    return values[K * (K * block + j) + i];
}
