// A free cell's nearest good neighbours in number, above it and below.
// uses: threads set_up/items

struct Parameters {
    count: u32,
    tie: f32,
    weak: f32,
    span: u32,
    longest: u32,
}

@group(0) @binding(1) var<storage, read> starts: array<u32>;
@group(0) @binding(2) var<storage, read> lengths: array<u32>;
@group(0) @binding(3) var<storage, read> columns: array<u32>;
@group(0) @binding(4) var<storage, read> strengths: array<f32>;
@group(0) @binding(5) var<storage, read> lightness: array<f32>;
@group(0) @binding(6) var<storage, read_write> above: array<u32>;
@group(0) @binding(7) var<storage, read_write> below: array<u32>;

fn item(cell: u32) {
    let own = lightness[cell];
    var higher = NOWHERE;
    var lower = NOWHERE;
    if own > 0f {
        let start = starts[cell];
        let end = start + lengths[cell];
        var best = 0f;
        var best_free = 0f;
        for (var k = start; k < end; k++) {
            let theirs = lightness[columns[k]];
            let merit = strengths[k] * (own + abs(theirs));
            if theirs != 0f { best = max(best, merit); }
            if theirs > 0f { best_free = max(best_free, merit); }
        }
        let least = max(parameters.tie * best_free, parameters.weak * best);
        for (var k = start; k < end && least > 0f; k++) {
            let other = columns[k];
            let theirs = lightness[other];
            if theirs > 0f && strengths[k] * (own + theirs) >= least {
                if other > cell {
                    higher = min(higher, other);
                } else if lower == NOWHERE || other > lower {
                    lower = other;
                }
            }
        }
    }
    let is_cut = parameters.span > 0u && (cell ^ higher) / parameters.span >= higher - cell;
    above[cell] = select(higher, NOWHERE, is_cut);
    below[cell] = lower;
}
