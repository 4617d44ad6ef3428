//! The table of targets: each line is a figure, and the bound that it should keep.

use std::ops::RangeInclusive;

pub fn print_heading() {
    println!("\n| Work | Measured | Target | |\n|---|---|---|---|");
}

/// `figures` are of the cases that `work` names, in their order.
pub fn print(work: &str, figures: &[f64], target: RangeInclusive<f64>) {
    let bound = match target.clone().into_inner() {
        (0.0, most) => format!("at most {most}"),
        (least, _) => format!("at least {least}"),
    };
    let shown = figures.iter().map(|&figure| format!("{figure:.*}", if figure < 100.0 { 2 } else { 0 }));
    let verdict = if figures.iter().all(|figure| target.contains(figure)) { "met" } else { "**missed**" };
    println!("| {work} | {} | {bound} | {verdict} |", shown.collect::<Vec<_>>().join(", "));
}
