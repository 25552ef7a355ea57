// out = Ax, b - Ax or x + weight (b - Ax), one row to a thread.
// uses: threads common blocks/rows

struct Parameters {
    start: u32,
    stop: u32,
    columns: u32,
    differences: u32,
    subtracts: u32,
    relaxes: u32,
}

@group(0) @binding(0) var<uniform> parameters: Parameters;
@group(0) @binding(1) var<storage, read> x: array<Real>;
@group(0) @binding(2) var<storage, read> b: array<Wide>;
@group(0) @binding(3) var<storage, read> weight: array<Real>;
@group(0) @binding(4) var<storage, read_write> out: array<Out>;

@compute @workgroup_size(GROUP)
fn main(thread: Thread) {
    if halted[0].x != 0u { return; }
    let end = K * parameters.stop;
    for (var t = K * parameters.start + thread.grid.x; t < end; t += thread.groups.x * GROUP) {
        let i = t % K;
        let cell = cell_at(t / K);
        var shift: array<Real, K>;
        var product = Real(0);
        for (var j = 0u; j < K; j++) {
            product += entry(cell, i, j) * x[K * cell + j];
            shift[j] = select(Real(0), x[K * cell + j], parameters.differences != 0u);
        }
        for (var run = EARLIER; run <= OUTER; run++) {
            let blocks = run_at(t / K, run);
            for (var block = blocks.x; block < blocks.y; block++) {
                let column = column_of(block);
                for (var j = 0u; j < K; j++) { product += entry(block, i, j) * (x[column + j] - shift[j]); }
            }
        }
        let row = K * cell + i;
        var result = Wide(product);
        if parameters.subtracts != 0u { result = b[row] - result; }
        if parameters.relaxes != 0u { result = Wide(x[row]) + Wide(weight[row]) * result; }
        out[row] = Out(result);
    }
}
