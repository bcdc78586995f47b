//! The workloads' rates as multiples of Kafka's, as an SVG bar chart on a logarithmic scale.

use crate::measure::{Mode, RATE};
use crate::report::{Report, distinct, number};

const COLOURS: [(Mode, &str); 2] = [(Mode::PageCache, "#8fb8de"), (Mode::Disk, "#1f5f99")];
const WIDTH: f64 = 720.0;
const LEFT: f64 = 110.0;
const TOP: f64 = 72.0;
const BAR: f64 = 11.0;
const ROW: f64 = 2.0 * BAR + 7.0;

/// `None` unless some workload has run beside Kafka.
pub fn draw(report: &Report) -> Option<String> {
    let ratio = |mode: Mode, row: &str| report.find(mode.title(), row, RATE.name)?.ratio();
    let mut rows = distinct(report.figures.iter().map(|it| &it.row));
    rows.retain(|row| Mode::ALL.iter().any(|mode| ratio(*mode, row).is_some()));
    let ratios = || rows.iter().flat_map(|row| Mode::ALL.map(|mode| ratio(mode, row))).flatten();
    let (least, most) = (ratios().fold(1.0, f64::min), ratios().reduce(f64::max)?.max(2.0));
    let x = |ratio: f64| LEFT + (ratio / least).ln() / (most / least).ln() * (WIDTH - LEFT - 50.0);
    let bottom = TOP + ROW * rows.len() as f64;
    let label =
        |x: f64, y: f64, style: &str, text: &str| format!("<text x='{x:.0}' y='{y:.0}' {style}>{text}</text>\n");
    let bar = |x: f64, y: f64, width: f64, colour: &str| {
        format!("<rect x='{x:.1}' y='{y:.0}' width='{width:.1}' height='{BAR}' fill='{colour}'/>\n")
    };

    let mut svg = format!(
        "<svg xmlns='http://www.w3.org/2000/svg' width='{WIDTH}' height='{}' font-family='sans-serif' font-size='12'>\n\
         <rect width='100%' height='100%' fill='white'/>\n",
        bottom + 28.0
    );
    svg += &label(LEFT, 24.0, "font-size='15' font-weight='bold'", "Ottla's rate, as a multiple of Apache Kafka's");
    for (left, (mode, colour)) in [LEFT, LEFT + 130.0].into_iter().zip(COLOURS) {
        svg += &(bar(left, 39.0, BAR, colour) + &label(left + BAR + 5.0, 49.0, "", mode.title()));
    }
    for tick in [0.5, 1.0, 2.0, 5.0, 10.0, 20.0, 50.0, 100.0].into_iter().filter(|it| (least..=most).contains(it)) {
        svg += &format!("<path d='M{:.1} {}V{bottom}' stroke='#ccc'/>\n", x(tick), TOP - 6.0);
        svg += &label(x(tick), bottom + 16.0, "text-anchor='middle'", &format!("{tick}x"));
    }
    for (index, row) in rows.iter().enumerate() {
        let top = TOP + ROW * index as f64;
        svg += &label(LEFT - 8.0, top + BAR + 4.0, "text-anchor='end'", row.split(' ').next()?);
        for (y, (mode, colour)) in [top, top + BAR].into_iter().zip(COLOURS) {
            let Some(ratio) = ratio(mode, row) else { continue };
            let (from, to) = (x(ratio.min(1.0)), x(ratio.max(1.0)));
            svg += &(bar(from, y, to - from, colour) + &label(to + 4.0, y + 9.0, "font-size='10'", &number(ratio)));
        }
    }
    Some(svg + "</svg>\n")
}
