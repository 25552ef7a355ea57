// The true residual of a scalar matrix.
// uses: threads common slices fold judge

fn count() -> u32 {
    return parameters.stop;
}

fn row_of(thread: u32) -> Terms {
    let row = row_at(thread);
    var own = begin(row.index, values[row.index]);
    for (var k = 0u; k < row.width; k += 4u) {
        let j = four_columns(row, k);
        let entries = four_values(row, k);
        let terms = entries * vec4(x[j.x], x[j.y], x[j.z], x[j.w]);
        own = add(own, vec2(sum_of(terms), sum_of(abs(terms))), vec2(sum_of(entries), sum_of(abs(entries))));
    }
    return own;
}
