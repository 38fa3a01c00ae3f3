//! Draws each workload's speed as bars, one for each thread count.

use super::report::number;
use super::timing::{Results, UNLADEN};

const WIDTH: f64 = 760.0;
/// Where the bars start, and the most room that one has.
const LEFT: f64 = 190.0;
const LONGEST: f64 = 510.0;
const TOP: f64 = 62.0;
const BAR: f64 = 14.0;
const GAP: f64 = 10.0;
const COLOURS: [&str; 4] = ["#8ab4d8", "#1f5c99", "#e0a458", "#a4561b"];

pub(super) fn draw(all: &[Results]) -> String {
    let names: Vec<_> = all.iter().take(1).flat_map(|results| results.workloads.keys()).collect();
    let workloads = all.iter().flat_map(|results| results.workloads.values());
    let scale = LONGEST / workloads.map(|workload| workload.speed(UNLADEN)).fold(1.0, f64::max);
    let pitch = BAR * all.len() as f64 + GAP;
    let bottom = TOP + pitch * names.len() as f64;

    let mut shapes =
        vec![text(LEFT, 22.0, "start", "Speed of a call, as a multiple of ExecuTorch's")];
    for (row, name) in names.iter().enumerate() {
        let middle = TOP + pitch * row as f64 + (pitch - GAP) / 2.0;
        shapes.push(text(LEFT - 8.0, middle + 4.0, "end", name));
    }
    for (series, (results, colour)) in all.iter().zip(COLOURS.iter().cycle()).enumerate() {
        let legend = LEFT + 110.0 * series as f64;
        shapes.push(bar(legend, 34.0, BAR, colour));
        shapes.push(text(legend + BAR + 6.0, 45.0, "start", &results.label()));
        for (row, workload) in results.workloads.values().enumerate() {
            let (y, speed) =
                (TOP + pitch * row as f64 + BAR * series as f64, workload.speed(UNLADEN));
            shapes.push(bar(LEFT, y, speed * scale, colour));
            shapes.push(text(LEFT + speed * scale + 5.0, y + 11.0, "start", &number(speed)));
        }
    }
    let (level, height) = (LEFT + scale, bottom + 24.0);
    shapes.push(text(level, bottom + 14.0, "middle", "ExecuTorch"));
    format!(
        r##"<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{height}" font-family="sans-serif" font-size="12">
<rect width="100%" height="100%" fill="white"/>
{}
<path d="M{level:.1} {} V{bottom}" stroke="#333" stroke-dasharray="4 3"/>
</svg>
"##,
        shapes.join("\n"),
        TOP - 6.0,
    )
}

fn text(x: f64, y: f64, anchor: &str, words: &str) -> String {
    format!(r#"<text x="{x:.1}" y="{y:.1}" text-anchor="{anchor}">{words}</text>"#)
}

fn bar(x: f64, y: f64, width: f64, colour: &str) -> String {
    let height = BAR - 1.0;
    format!(r#"<rect x="{x}" y="{y}" width="{width:.1}" height="{height}" fill="{colour}"/>"#)
}
