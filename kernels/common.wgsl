// What the solver's kernels share. Their operations are defined in ldusolve/program/operations.py.

// Nonzero once a column has halted. The iterations queued behind it then do nothing.
@group(0) @binding(10) var<uniform> halted: array<vec4<u32>, 8>;

// constant * registers[index]
struct Factor {
    constant: f32,
    index: u32,
}
