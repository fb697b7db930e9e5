//! Rows a second as an SVG bar chart, with a panel for each backlog, and a whisker for each confidence interval.

use super::contestant::Role;
use super::throughput::Race;
use crate::bench::figures::{interval, median, number};

const WIDTH: usize = 760;
const BARS_START: usize = 236;
const LONGEST_BAR: f64 = 430.0;
const LINE: usize = 22;
/// As legible on white as on black, since an image can't know the colour of its page.
const GREY: &str = "#767d86";
const BLUE: &str = "#2f7de1";
const ORANGE: &str = "#f08c00";

pub fn draw(races: &[Race]) -> String {
    let (mut shapes, mut y) = (String::new(), 0);
    for Race { backlog, results, .. } in races {
        y += LINE;
        shapes += &format!(
            "<text x=\"8\" y=\"{y}\" font-size=\"15\"><tspan font-weight=\"bold\">{}</tspan>, rows a second</text>\n",
            backlog.name
        );
        let scores = results.iter().map(|figures| &figures.rows_a_second);
        let mut bars = Vec::from_iter(scores.map(|scores| (scores, median(&scores.values))));
        let reach = |values: &[f64]| interval(values).map_or(median(values), |[_, high]| high);
        let most = bars.iter().map(|(scores, _)| reach(&scores.values)).fold(0.0, f64::max);
        let x = |rate: f64| BARS_START as f64 + LONGEST_BAR * rate / most;
        let is_floor = |role| role == Role::Floor;
        bars.sort_by(|a, b| is_floor(a.0.role).cmp(&is_floor(b.0.role)).then(b.1.total_cmp(&a.1)));
        for (scores, rate) in bars {
            y += LINE;
            let (text, paint, note) = match scores.role {
                Role::Unstale => (format!(" fill=\"{BLUE}\" font-weight=\"bold\""), String::new(), ""),
                Role::Peer => (String::new(), String::new(), ""),
                Role::Floor => {
                    (" font-style=\"italic\"".into(), format!(" fill=\"none\" stroke=\"{GREY}\""), " (floor)")
                }
            };
            let length = (LONGEST_BAR * rate / most).max(1.0);
            let whisker = interval(&scores.values).map_or(String::new(), |ends| {
                let [low, high] = ends.map(x);
                format!("<path d=\"M{low:.1} {}v9m0 -4.5H{high:.1}m0 -4.5v9\" stroke=\"{ORANGE}\" stroke-width=\"1.5\" fill=\"none\"/>", y - 9)
            });
            shapes += &format!(
                "<g{text}><text x=\"{}\" y=\"{y}\" text-anchor=\"end\">{}{note}</text>\
                 <rect x=\"{BARS_START}\" y=\"{}\" width=\"{length:.1}\" height=\"15\" rx=\"2\"{paint}/>{whisker}\
                 <text x=\"{:.1}\" y=\"{y}\">{}</text></g>\n",
                BARS_START - 8,
                scores.name,
                y - 12,
                x(reach(&scores.values)) + 6.0,
                number(rate)
            );
        }
        y += LINE / 2;
    }
    y += LINE;
    shapes += &format!(
        "<text x=\"8\" y=\"{}\">Bars are medians. Whiskers are 95% confidence intervals; a bar without one had too few rounds.</text>\n",
        y - LINE / 3
    );
    format!(
        "<svg xmlns=\"http://www.w3.org/2000/svg\" width=\"{WIDTH}\" height=\"{y}\" viewBox=\"0 0 {WIDTH} {y}\" \
         role=\"img\" font-family=\"Helvetica, Arial, sans-serif\" font-size=\"13\" fill=\"{GREY}\">\n\
         <title>Rows a second: unstale, its peers and the floors</title>\n{shapes}</svg>\n"
    )
}
