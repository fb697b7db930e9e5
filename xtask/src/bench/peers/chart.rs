//! Rows a second as an SVG bar chart, with a panel for each backlog.

use super::contestant::Role;
use super::report::{median, number};
use super::throughput::Race;

const WIDTH: usize = 760;
const BARS_START: usize = 236;
const LONGEST_BAR: f64 = 430.0;
const LINE: usize = 22;
/// As legible on white as on black, since an image can't know the colour of its page.
const GREY: &str = "#767d86";
const BLUE: &str = "#2f7de1";

pub fn draw(races: &[Race]) -> String {
    let (mut shapes, mut y) = (String::new(), 0);
    for Race { backlog, results, .. } in races {
        y += LINE;
        shapes += &format!(
            "<text x=\"8\" y=\"{y}\" font-size=\"15\"><tspan font-weight=\"bold\">{}</tspan>, rows a second</text>\n",
            backlog.name
        );
        let mut bars =
            Vec::from_iter(results.iter().map(|figures| (figures, median(&figures.rows_a_second))));
        let most = bars.iter().map(|(_, rate)| *rate).fold(0.0, f64::max);
        let is_floor = |role| role == Role::Floor;
        bars.sort_by(|a, b| is_floor(a.0.role).cmp(&is_floor(b.0.role)).then(b.1.total_cmp(&a.1)));
        for (figures, rate) in bars {
            y += LINE;
            let (text, paint, note) = match figures.role {
                Role::Unstale => (format!(" fill=\"{BLUE}\" font-weight=\"bold\""), String::new(), ""),
                Role::Peer => (String::new(), String::new(), ""),
                Role::Floor => {
                    (" font-style=\"italic\"".into(), format!(" fill=\"none\" stroke=\"{GREY}\""), " (floor)")
                }
            };
            let length = (LONGEST_BAR * rate / most).max(1.0);
            shapes += &format!(
                "<g{text}><text x=\"{}\" y=\"{y}\" text-anchor=\"end\">{}{note}</text>\
                 <rect x=\"{BARS_START}\" y=\"{}\" width=\"{length:.1}\" height=\"15\" rx=\"2\"{paint}/>\
                 <text x=\"{:.1}\" y=\"{y}\">{}</text></g>\n",
                BARS_START - 8,
                figures.name,
                y - 12,
                BARS_START as f64 + length + 6.0,
                number(rate)
            );
        }
        y += LINE / 2;
    }
    format!(
        "<svg xmlns=\"http://www.w3.org/2000/svg\" width=\"{WIDTH}\" height=\"{y}\" viewBox=\"0 0 {WIDTH} {y}\" \
         role=\"img\" font-family=\"Helvetica, Arial, sans-serif\" font-size=\"13\" fill=\"{GREY}\">\n\
         <title>Rows a second: unstale, its peers and the floors</title>\n{shapes}</svg>\n"
    )
}
