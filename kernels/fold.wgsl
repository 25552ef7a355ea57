// Folds four values from each thread across a workgroup, in a fixed order.

const SUM = 0u;
const MIN = 1u;
const MAX = 2u;
const PEAK = 3u;  // the larger 64-bit key in xy, and sums in zw

var<private> folding = SUM;  // a kernel may choose another, the same in all threads
var<workgroup> lanes: array<vec4<Wide>, GROUP>;

fn join(a: vec4<Wide>, b: vec4<Wide>) -> vec4<Wide> {
    switch folding {
        case MIN: { return min(a, b); }
        case MAX: { return max(a, b); }
        case PEAK: {
            return vec4(select(a.xy, b.xy, a.y < b.y || (a.y == b.y && a.x < b.x)), a.zw + b.zw);
        }
        default: { return a + b; }
    }
}

// Every thread must call it. The result is the total in lane 0 only.
fn group_fold(lane: u32, value: vec4<Wide>) -> vec4<Scalar> {
    var total = value;
    lanes[lane] = total;
    for (var width = GROUP / 4u; width > 0u; width /= 4u) {
        workgroupBarrier();
        if lane < width {
            let far = join(lanes[lane + 2u * width], lanes[lane + 3u * width]);
            total = join(join(total, lanes[lane + width]), far);
            lanes[lane] = total;
        }
    }
    return vec4<Scalar>(total);
}
