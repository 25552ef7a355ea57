// Adds four sums across a workgroup, in a fixed order.

var<workgroup> lanes: array<vec4<Wide>, GROUP>;

// Every thread must call it. The result is the total in lane 0 only.
fn group_sum(lane: u32, value: vec4<Wide>) -> vec4<Scalar> {
    var total = value;
    lanes[lane] = total;
    for (var width = GROUP / 4u; width > 0u; width /= 4u) {
        workgroupBarrier();
        if lane < width {
            total = (total + lanes[lane + width])
                + (lanes[lane + 2u * width] + lanes[lane + 3u * width]);
            lanes[lane] = total;
        }
    }
    return vec4<Scalar>(total);
}
