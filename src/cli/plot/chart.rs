//! Draws lines, spans and their legend.

use std::ops::Range;

use itertools::Itertools;
use plotters::coord::Shift;
use plotters::prelude::*;

use super::axis::Axis;
use super::data::{Lines, Span, downsample};

type Drawn<T = ()> = Result<T, DrawingAreaErrorKind<std::io::Error>>;
type Position = (i32, i32);
type Area<'a> = DrawingArea<SVGBackend<'a>, Shift>;

const WIDTH: i32 = 1_200;
const HEIGHT: i32 = 480;
const MARGIN: i32 = 16;
const FONT: (&str, i32) = ("sans-serif", 17);
/// A generous estimate of a letter's width, since the viewer picks the font.
const LETTER_WIDTH: i32 = 8;
const LEGEND_ROW: i32 = 22;
const SWATCH_WIDTH: i32 = 22;
/// A line with at most this many points gets a dot on each.
const FEW_POINTS: usize = 60;

/// The palette of Okabe and Ito, whose colours most colour-blind readers can tell apart.
const LINE_COLOURS: [u32; 7] = [0x0072b2, 0xd55e00, 0x009e73, 0xcc79a7, 0x333333, 0x56b4e9, 0xe69f00];
const SPAN_COLOURS: [u32; 8] = [0xe69f00, 0x009e73, 0xcc79a7, 0x56b4e9, 0xd55e00, 0x999999, 0xf0e442, 0x7b3294];

fn colour(palette: &[u32], index: usize) -> RGBColor {
    let [_, red, green, blue] = palette[index % palette.len()].to_be_bytes();
    RGBColor(red, green, blue)
}

fn shade(index: usize) -> ShapeStyle {
    colour(&SPAN_COLOURS, index).mix(0.35).filled()
}

/// Shortens a label, and replaces its control characters, which XML does not allow.
fn printable(text: &str) -> String {
    const LONGEST: usize = 60;
    let letters = text.chars().map(|letter| if letter.is_control() { ' ' } else { letter });
    letters.take(LONGEST).chain(text.chars().nth(LONGEST).map(|_| '…')).collect()
}

fn width_of(text: &str) -> i32 {
    text.chars().count() as i32 * LETTER_WIDTH
}

/// Draws the chart, and returns it as SVG.
pub(super) fn draw(lines: &Lines, spans: &[Span]) -> Drawn<String> {
    let x = match lines.is_over_time {
        true => Axis::of_times(lines.extent(|point| point.0), 10.0),
        false => Axis::of_numbers(lines.extent(|point| point.0), 0.0, 10.0),
    };
    let y = Axis::of_numbers(lines.extent(|point| point.1), 0.06, 9.0);
    let Range { start, end } = x.range();
    let spans = spans.iter().filter(|span| span.end >= start && span.start <= end).collect_vec();
    let labels = spans.iter().map(|span| &span.label).unique().collect_vec();
    let has_colours = labels.len() <= SPAN_COLOURS.len();
    let labelled = |label: &Option<String>| spans.iter().copied().filter(|span| span.label == *label).collect();
    let groups = match has_colours {
        true => labels.into_iter().map(|label| (label, labelled(label))).collect(),
        false => vec![(&None, spans.clone())],
    };

    let names = lines.series.iter().map(|(name, _)| printable(name));
    let of_lines = names.enumerate().map(|(index, name)| (name, colour(&LINE_COLOURS, index).filled(), 1));
    let of_spans = groups.iter().enumerate().map(|(index, (label, spans))| {
        (format!("{} ({})", printable(label.as_deref().unwrap_or("matches")), spans.len()), shade(index), 7)
    });
    let left = MARGIN + (y.longest_label() as i32 + 2) * LETTER_WIDTH;
    let (legend, top) = lay_out_legend(of_lines.chain(of_spans), left);

    let mut picture = String::new();
    {
        let page = SVGBackend::with_string(&mut picture, (WIDTH as u32, (HEIGHT + top) as u32)).into_drawing_area();
        page.fill(&WHITE)?;
        for ((x, y), (name, style, reach)) in legend {
            page.draw(&Rectangle::new([(x, y - reach), (x + SWATCH_WIDTH, y + reach)], style))?;
            page.draw(&Text::new(name, (x + SWATCH_WIDTH + 6, y - 6), FONT))?;
        }
        let x_name = [Some(printable(&lines.x_name)), x.context.clone()].into_iter().flatten().join(", ");
        let mut builder = ChartBuilder::on(&page);
        builder.margin(MARGIN).margin_top(top).margin_right(3 * MARGIN);
        let mut chart = builder.x_label_area_size(50).y_label_area_size(left - MARGIN).build_cartesian_2d(x, y)?;
        chart.configure_mesh().bold_line_style(BLACK.mix(0.1)).label_style(FONT).x_desc(x_name).draw()?;

        let (plane, (_, rows)) = (chart.as_coord_spec().clone(), chart.plotting_area().get_pixel_range());
        let pixel_of = |x: f64| plane.translate(&(x, 0.0)).0;
        for (index, (_, spans)) in groups.iter().enumerate() {
            for band in bands(spans, pixel_of) {
                page.draw(&Rectangle::new([(band.start, rows.start), (band.end, rows.end)], shade(index)))?;
            }
        }
        if !has_colours {
            write_labels(&page, &spans, pixel_of, rows.start + 4)?;
        }
        for (index, (_, points)) in lines.series.iter().enumerate() {
            let (colour, dot) = (colour(&LINE_COLOURS, index), if points.len() <= FEW_POINTS { 3 } else { 0 });
            chart.draw_series(LineSeries::new(downsample(points, pixel_of), colour.filled()).point_size(dot))?;
        }
        page.present()?;
    }
    Ok(picture)
}

/// Returns the ranges of pixels that the spans cover. Each is at least two pixels wide, so that an instant shows.
fn bands(spans: &[&Span], pixel_of: impl Fn(f64) -> i32) -> impl Iterator<Item = Range<i32>> {
    let each = spans.iter().map(move |span| pixel_of(span.start)..pixel_of(span.end).max(pixel_of(span.start) + 2));
    each.coalesce(|a, b| if b.start < a.end { Ok(a.start..a.end.max(b.end)) } else { Err((a, b)) })
}

/// Writes each label at its span, where there is room. This is used when there are too many labels for the legend.
fn write_labels(page: &Area<'_>, spans: &[&Span], pixel_of: impl Fn(f64) -> i32, top: i32) -> Drawn {
    let mut free_from = 0;
    for (left, label) in spans.iter().filter_map(|span| Some((pixel_of(span.start), printable(span.label.as_ref()?)))) {
        if left >= free_from && left + width_of(&label) <= WIDTH {
            free_from = left + width_of(&label) + LETTER_WIDTH;
            page.draw(&Text::new(label, (left, top), FONT))?;
        }
    }
    Ok(())
}

/// An entry of the legend: its text, the style of its swatch, and half of the swatch's height.
type Entry = (String, ShapeStyle, i32);

/// Lays out the legend in rows above the chart, where it hides nothing. Returns each entry with its position, and the
/// height of the legend.
fn lay_out_legend(entries: impl Iterator<Item = Entry>, left: i32) -> (Vec<(Position, Entry)>, i32) {
    let (mut x, mut y) = (left, MARGIN + 4);
    let placed = entries.map(|entry| {
        let width = SWATCH_WIDTH + width_of(&entry.0) + 2 * MARGIN;
        (x, y) = if x + width > WIDTH && x > left { (left + width, y + LEGEND_ROW) } else { (x + width, y) };
        ((x - width, y), entry)
    });
    (placed.collect(), y + LEGEND_ROW)
}
