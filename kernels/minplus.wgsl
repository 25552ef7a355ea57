// c = min(c, a + b) over a stretch of k. A workgroup takes a tile of 64 by 64, a thread 4 by 4.
// uses: threads

const INFINITY = 0xffffffffu;
const TILE = 64u;
const DEPTH = 16u;  // values of k that workgroup memory holds at a time

struct Parameters {
    rows: u32,
    depth: u32,
    columns: u32,
    first_tile: u32,
    first_k: u32,
    last_k: u32,
}

@group(0) @binding(0) var<uniform> parameters: Parameters;
@group(0) @binding(1) var<storage, read> a: array<u32>;
@group(0) @binding(2) var<storage, read> b: array<u32>;
@group(0) @binding(3) var<storage, read_write> c: array<u32>;

// 16 values of k by 16 fours: of rows for a, and of columns for b.
var<workgroup> of_a: array<vec4<u32>, GROUP>;
var<workgroup> of_b: array<vec4<u32>, GROUP>;

// Past an edge, the last row or column repeats. Those results are not stored.
fn four_from(first: u32, count: u32) -> vec4<u32> {
    return min(first + vec4(0u, 1u, 2u, 3u), vec4(count - 1u));
}

// The sum saturates, because ~y is the most that can be added to y.
fn relaxed(best: vec4<u32>, x: u32, y: vec4<u32>) -> vec4<u32> {
    return min(best, min(vec4(x), ~y) + y);
}

@compute @workgroup_size(GROUP)
fn main(thread: Thread) {
    let tile = parameters.first_tile + thread.group.x;
    let across = (parameters.columns + TILE - 1u) / TILE;
    let high = thread.lane / 16u;
    let low = thread.lane % 16u;
    let row = tile / across * TILE + 4u * high;
    let column = tile % across * TILE + 4u * low;
    let in_a = four_from(row, parameters.rows) * parameters.depth;
    let in_b = four_from(column, parameters.columns);

    var best = array(vec4(INFINITY), vec4(INFINITY), vec4(INFINITY), vec4(INFINITY));
    for (var first = parameters.first_k; first < parameters.last_k; first += DEPTH) {
        // A repeated k changes no minimum.
        let i = in_a + min(first + low, parameters.last_k - 1u);
        let j = in_b + min(first + high, parameters.last_k - 1u) * parameters.columns;
        of_a[thread.lane] = vec4(a[i.x], a[i.y], a[i.z], a[i.w]);
        of_b[thread.lane] = vec4(b[j.x], b[j.y], b[j.z], b[j.w]);
        workgroupBarrier();
        for (var k = 0u; k < DEPTH; k++) {
            let x = of_a[16u * high + k];
            let y = of_b[16u * k + low];
            best[0] = relaxed(best[0], x.x, y);
            best[1] = relaxed(best[1], x.y, y);
            best[2] = relaxed(best[2], x.z, y);
            best[3] = relaxed(best[3], x.w, y);
        }
        workgroupBarrier();
    }
    store(row, column, best[0]);
    store(row + 1u, column, best[1]);
    store(row + 2u, column, best[2]);
    store(row + 3u, column, best[3]);
}

fn store(row: u32, column: u32, best: vec4<u32>) {
    for (var k = 0u; row < parameters.rows && k < 4u && column + k < parameters.columns; k++) {
        let at = row * parameters.columns + column + k;
        c[at] = min(best[k], select(c[at], INFINITY, parameters.first_k == 0u));
    }
}
