//! Goodput above and p99 below, with a column for each kind of traffic.

use std::path::Path;

use plotters::coord::Shift;
use plotters::prelude::*;

use crate::client::{Measurement, PATIENCE};
use crate::server::Limit;
use crate::{Sweep, millis};

type Area<'a> = DrawingArea<SVGBackend<'a>, Shift>;

const SIZE: (u32, u32) = (900, 640);
const LEGEND_HEIGHT: u32 = 40;
const FONT: (&str, u32) = ("sans-serif", 16);
const HEADROOM: f64 = 1.08;

/// Earlier lines are wider, so that they show where later ones cover them.
fn style(limit: Limit) -> ShapeStyle {
    match limit {
        Limit::None => RGBColor(170, 170, 170).stroke_width(8),
        Limit::Tower => RGBColor(230, 159, 0).stroke_width(6),
        Limit::TowerShedding => RGBColor(204, 121, 167).stroke_width(4),
        Limit::Formic => RGBColor(0, 84, 159).stroke_width(2),
    }
}

pub fn draw(path: &Path, sweeps: &[Sweep]) -> anyhow::Result<()> {
    let page = SVGBackend::new(path, SIZE).into_drawing_area();
    page.fill(&WHITE)?;
    let (top, rest) = page.split_vertically(LEGEND_HEIGHT);
    legend(&top)?;
    for (column, sweep) in rest.split_evenly((1, sweeps.len())).iter().zip(sweeps) {
        let panels = column.titled(sweep.title, (FONT.0, 20))?.split_evenly((2, 1));
        let best = highest(sweep, |point| point.goodput);
        plot(&panels[0], sweep, "goodput (requests/s)", best, |point| Some(point.goodput))?;
        plot(&panels[1], sweep, "p99 of served (ms)", millis(PATIENCE), |point| {
            point.p99.map(millis)
        })?;
    }
    Ok(page.present()?)
}

fn legend(area: &Area) -> anyhow::Result<()> {
    for (cell, limit) in
        area.margin(0, 0, 30, 0).split_evenly((1, Limit::ALL.len())).iter().zip(Limit::ALL)
    {
        cell.draw(&PathElement::new([(0, 20), (24, 20)], style(limit)))?;
        cell.draw(&Text::new(limit.name(), (32, 14), FONT))?;
    }
    Ok(())
}

fn plot(
    area: &Area,
    sweep: &Sweep,
    label: &str,
    top: f64,
    value: fn(&Measurement) -> Option<f64>,
) -> anyhow::Result<()> {
    let most_offered = highest(sweep, |point| point.offered);
    let mut chart = ChartBuilder::on(area)
        .margin(12)
        .x_label_area_size(42)
        .y_label_area_size(56)
        .build_cartesian_2d(0.0..most_offered * HEADROOM, 0.0..top * HEADROOM)?;
    let whole = |number: &f64| format!("{number:.0}");
    chart
        .configure_mesh()
        .max_light_lines(0)
        .bold_line_style(BLACK.mix(0.1))
        .label_style(FONT)
        .x_labels(7)
        .y_labels(6)
        .x_label_formatter(&whole)
        .y_label_formatter(&whole)
        .x_desc("offered (requests/s)")
        .y_desc(label)
        .draw()?;
    for (index, limit) in Limit::ALL.into_iter().enumerate() {
        let points =
            sweep.rows.iter().filter_map(|row| Some((row[index].offered, value(&row[index])?)));
        let style = style(limit).filled();
        chart.draw_series(LineSeries::new(points, style).point_size(style.stroke_width / 2 + 2))?;
    }
    Ok(())
}

fn highest(sweep: &Sweep, value: fn(&Measurement) -> f64) -> f64 {
    sweep.rows.iter().flatten().map(value).fold(0.0, f64::max)
}
