// The true residual of a matrix with blocks, one row to a thread.
// uses: threads common blocks/rows fold judge

fn count() -> u32 {
    return K * parameters.stop;
}

fn add_entry(row: Terms, value: Real, column: u32) -> Terms {
    let term = value * x[column];
    return add(row, vec2(term, abs(term)), vec2(value, abs(value)));
}

fn row_of(thread: u32) -> Terms {
    let i = thread % K;
    let cell = cell_at(thread / K);
    var own = begin(K * cell + i, entry(cell, i, i));
    for (var j = 0u; j < K; j++) {
        own = add_entry(own, select(entry(cell, i, j), Real(0), i == j), K * cell + j);
    }
    for (var run = EARLIER; run <= OUTER; run++) {
        let blocks = run_at(thread / K, run);
        for (var block = blocks.x; block < blocks.y; block++) {
            let column = column_of(block);
            for (var j = 0u; j < K; j++) { own = add_entry(own, entry(block, i, j), column + j); }
        }
    }
    return own;
}
