// Some rows of out = left right, with blocks of H×K and K×W. A thread makes one column of a block.
// uses: threads common

const ABSENT = 0xffffffffu;

// Where the parts of a matrix's pattern begin. Its offsets come first.
struct Parts {
    columns: u32,
    places: u32,  // 0 if its blocks lie in order
    first_block: u32,
    holds_sums: u32,
}

struct Parameters {
    of_out: Parts,
    of_left: Parts,
    of_right: Parts,
    start: u32,
    stop: u32,
}

@group(0) @binding(0) var<uniform> parameters: Parameters;
@group(0) @binding(1) var<storage, read> left_pattern: array<u32>;
@group(0) @binding(2) var<storage, read> left: array<Real>;
@group(0) @binding(3) var<storage, read> right_pattern: array<u32>;
@group(0) @binding(4) var<storage, read> right: array<Wide>;
@group(0) @binding(5) var<storage, read> pattern: array<u32>;
@group(0) @binding(6) var<storage, read_write> out: array<Out>;

fn row_of(block: u32) -> u32 {
    var low = parameters.start;
    var high = parameters.stop;
    while high - low > 1u {
        let middle = (low + high) / 2u;
        if pattern[middle] <= block { low = middle; } else { high = middle; }
    }
    return low;
}

// The place of right's block in that row and column.
fn find(row: u32, column: u32) -> u32 {
    let is_placed = parameters.of_right.places != 0u;
    if is_placed && row == column { return row; }
    let columns = parameters.of_right.columns;
    var low = columns + right_pattern[row] + u32(is_placed);
    var high = columns + right_pattern[row + 1u];
    if low == high || column < right_pattern[low] || column > right_pattern[high - 1u] { return ABSENT; }
    while high - low > 1u {
        let middle = (low + high) / 2u;
        if right_pattern[middle] <= column { low = middle; } else { high = middle; }
    }
    if right_pattern[low] != column { return ABSENT; }
    if is_placed { return right_pattern[parameters.of_right.places + low - columns]; }
    return low - columns;
}

@compute @workgroup_size(GROUP)
fn main(thread: Thread) {
    if halted[0].x != 0u { return; }
    let end = W * pattern[parameters.stop];
    for (var t = W * pattern[parameters.start] + thread.grid.x; t < end; t += thread.groups.x * GROUP) {
        let block = t / W;
        let row = row_of(block);
        let column = pattern[parameters.of_out.columns + block];
        var sums: array<Out, H>;
        for (var i = 0u; i < H; i++) { sums[i] = Out(0); }
        let last = left_pattern[row + 1u];
        for (var k = left_pattern[row]; k < last; k++) {
            let middle = left_pattern[parameters.of_left.columns + k];
            let place = find(middle, column);
            if place == ABSENT { continue; }
            for (var m = 0u; m < K; m++) {
                let within = K * (t % W) + m;
                var factor = Out(right[K * W * place + within]);
                if parameters.of_right.holds_sums != 0u && middle == column {
                    for (var other = right_pattern[middle] + 1u; other < right_pattern[middle + 1u]; other++) {
                        factor -= Out(right[K * W * right_pattern[parameters.of_right.places + other] + within]);
                    }
                }
                let first = H * (K * (k - parameters.of_left.first_block) + m);
                for (var i = 0u; i < H; i++) { sums[i] += Out(left[first + i]) * factor; }
            }
        }
        var target_block = block - parameters.of_out.first_block;
        if parameters.of_out.places != 0u { target_block = pattern[parameters.of_out.places + block]; }
        for (var i = 0u; i < H; i++) { out[H * (W * target_block + t % W) + i] = sums[i]; }
    }
}
