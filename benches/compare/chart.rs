//! The bar chart of the README.

use std::path::Path;

use plotters::{
    prelude::*,
    style::text_anchor::{HPos, Pos, VPos},
};

use super::{
    rounds::{Row, WALL},
    summary::{Family, QUEUED, against_main},
};

/// Each bar, with the name of its peer.
const BARS: &[(Family, &str)] = &[
    (against_main("submit", &["suspend/submit"]), SPAWN),
    (QUEUED.called("submit, with a queue"), SPAWN),
    (against_main("map_unordered", &["suspend/map_unordered"]), STREAM),
    (against_main("try_for_each", &["suspend/try_for_each"]), STREAM),
    (against_main("Group", &["suspend/group"]), "capped JoinSet"),
    (against_main("subpool", &["suspend/subpool"]), "two Semaphores"),
    (against_main("keyed", &["suspend/keyed"]), "map of Semaphores"),
    (against_main("run", &["suspend/run"]), "Semaphore::acquire"),
];
const STREAM: &str = "spawn + buffer_unordered";
const SPAWN: &str = "Semaphore + spawn";

const FONT: &str = "sans-serif";
const BAR: RGBColor = RGBColor(47, 111, 179);
const MUTED: RGBColor = RGBColor(100, 100, 100);
const LABELS_WIDTH: i32 = 410;
const PEERS_WIDTH: i32 = 225;

pub fn draw(rows: &[Row], path: &Path) -> anyhow::Result<()> {
    let measured = |(family, peer): &(Family, &'static str)| {
        Some((family.label, *peer, family.geometric_mean(rows, WALL)?))
    };
    let bars: Vec<_> = BARS.iter().filter_map(measured).collect();
    anyhow::ensure!(!bars.is_empty(), "none of these workloads is in the chart");
    let right = bars.iter().map(|bar| bar.2).fold(1.0, f64::max) * 1.12;
    let top = bars.len() as f64;

    let canvas = SVGBackend::new(path, (900, 110 + 28 * bars.len() as u32)).into_drawing_area();
    canvas.fill(&WHITE)?;
    let mut chart = ChartBuilder::on(&canvas)
        .caption("Speed on jobs that suspend", (FONT, 24))
        .margin(12)
        .margin_left(LABELS_WIDTH)
        .x_label_area_size(45)
        .build_cartesian_2d(0.0..right, 0.0..top)?;
    chart
        .configure_mesh()
        .disable_mesh()
        .x_label_formatter(&|ratio| format!("{ratio:.1}x"))
        .x_desc("geometric mean over workloads, in wall time; the line marks equal speed")
        .label_style((FONT, 16))
        .draw()?;

    let left_aligned = TextStyle::from((FONT, 18)).pos(Pos::new(HPos::Left, VPos::Center));
    let equal_speed = PathElement::new([(1.0, 0.0), (1.0, top)], MUTED);
    chart.draw_series([equal_speed])?;
    for (place, (label, peer, ratio)) in bars.into_iter().enumerate() {
        let y = top - place as f64 - 0.5;
        let bar = Rectangle::new([(0.0, y - 0.35), (ratio, y + 0.35)], BAR.filled());
        chart.draw_series([bar])?;
        let write = |text: &str, ratio, offset, color| {
            let (x, y) = chart.backend_coord(&(ratio, y));
            canvas.draw_text(text, &left_aligned.color(color), (x + offset, y))
        };
        write(label, 0.0, 12 - LABELS_WIDTH, &BLACK)?;
        write(&format!("vs {peer}"), 0.0, -PEERS_WIDTH, &MUTED)?;
        write(&format!("{ratio:.1}x"), ratio.max(1.0), 6, &BLACK)?;
    }
    Ok(canvas.present()?)
}
