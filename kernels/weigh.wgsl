// Jacobi's weights: the inverse diagonal, damped in rows that are not dominant.
// uses: threads common slices

struct Parameters {
    threads: u32,
    differences: u32,
    damping: f32,
}

@group(0) @binding(0) var<uniform> parameters: Parameters;
@group(0) @binding(1) var<storage, read_write> out: array<Real>;

@compute @workgroup_size(GROUP)
fn main(thread: Thread) {
    if halted[0].x != 0u { return; }
    for (var t = thread.grid.x; t < parameters.threads; t += thread.groups.x * GROUP) {
        let row = row_at(t);
        var diagonal = values[row.index];
        var reach = Real(0);
        if parameters.differences != 0u || parameters.damping != 0f {
            for (var k = 0u; k < row.width; k += 4u) {
                let entries = four_values(row, k);
                reach += sum_of(abs(entries));
                if parameters.differences != 0u { diagonal -= sum_of(entries); }
            }
        }
        let size = max(abs(diagonal), Real(parameters.damping) * (abs(diagonal) + reach));
        let unit = select(Real(-1), Real(1), diagonal > Real(0));
        out[row.index] = select(unit / size, Real(0), size == Real(0));
    }
}
