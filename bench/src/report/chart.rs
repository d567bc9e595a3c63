//! The report as a picture: a panel of bars for each cell that has a contest.

use std::fmt::Write;

use super::{Metric, Results, Rows, Spread, number};
use crate::plan::Cell;

const COLUMNS: usize = 2;
const PANEL_WIDTH: usize = 460;
const PANEL_HEIGHT: usize = 185;
const LABEL_WIDTH: f64 = 100.0;
const BAR_WIDTH: f64 = 270.0;
const ROW_HEIGHT: usize = 20;

pub fn chart(results: &Results) -> String {
    let contests = results
        .cells()
        .filter(|(_, rows)| rows.0.iter().filter(|row| row.contender.is_some()).count() > 1);
    let panels: Vec<_> = contests.map(|(cell, rows)| panel(cell, &rows)).collect();
    let (width, height) =
        (COLUMNS * PANEL_WIDTH, panels.len().div_ceil(COLUMNS) * PANEL_HEIGHT + 40);
    let mut svg = format!(
        r#"<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" viewBox="0 0 {width} {height}" font-family="sans-serif" font-size="12">
<rect width="100%" height="100%" fill="white"/>
<text x="10" y="{}" fill="dimgray">Bars are medians; lines run from the lowest round to the highest. Pale bars are limits, not alternatives.</text>
"#,
        height - 14
    );
    for (index, panel) in panels.iter().enumerate() {
        let (x, y) = (index % COLUMNS * PANEL_WIDTH + 10, index / COLUMNS * PANEL_HEIGHT + 24);
        _ = writeln!(svg, "<g transform=\"translate({x} {y})\">\n{panel}</g>");
    }
    svg + "</svg>\n"
}

fn panel(cell: &Cell, rows: &Rows) -> String {
    let (metric, unit) =
        if cell.is_steady { (Metric::P99, "p99 ms") } else { (Metric::Rate, "events/s") };
    let bars = rows.0.iter().filter_map(|row| Some((row.contender?, row.spread(metric)?)));
    let bars: Vec<_> = bars.collect();
    let scale = BAR_WIDTH / bars.iter().map(|(_, spread)| spread.high).fold(f64::EPSILON, f64::max);
    let mut svg =
        format!("<text font-weight=\"bold\">{:?}: {} ({unit})</text>\n", cell.suite, cell.title);
    for (index, (contender, Spread { low, median, high })) in bars.into_iter().enumerate() {
        let colour = match contender {
            ours if ours.is_hookgate() => "#d9480f",
            peer if peer.is_peer() => "#748ca3",
            _ => "#dee2e6",
        };
        let (top, name, figure) = (10 + index * ROW_HEIGHT, contender.name(), number(median));
        let (middle, baseline) = (top + 8, top + 12);
        let (length, low, high) =
            (median * scale, LABEL_WIDTH + low * scale, LABEL_WIDTH + high * scale);
        _ = writeln!(
            svg,
            r#"<text y="{baseline}">{name}</text><rect x="{LABEL_WIDTH}" y="{top}" width="{length:.1}" height="16" fill="{colour}"/><path d="M{low:.1} {middle}H{high:.1}" stroke="black"/><text x="{:.1}" y="{baseline}">{figure}</text>"#,
            high + 6.0
        );
    }
    svg
}
