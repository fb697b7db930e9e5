//! Medians with their uncertainty, and the Markdown tables that show them.

use super::quantile;

/// With fewer rounds, not even the lowest and the highest enclose the median with 95% confidence.
pub const ROUNDS_FOR_INTERVAL: usize = 6;

pub fn median(values: &[f64]) -> f64 {
    quantile(values, 0.5)
}

/// A confidence interval of at least 95% for the median. Its ends are two of the values, chosen by rank as in
/// the sign test, so it assumes only that the values are independent.
pub fn interval(values: &[f64]) -> Option<[f64; 2]> {
    let (mut sorted, count) = (values.to_vec(), values.len());
    sorted.sort_by(f64::total_cmp);
    // The chance that just `rank` values lie below the median, and that no more do.
    let (mut exactly, mut at_most, mut ends) = (0.5_f64.powi(count as i32), 0.0, None);
    for rank in 0..count / 2 {
        at_most += exactly;
        if at_most <= 0.025 {
            ends = Some([sorted[rank], sorted[count - 1 - rank]]);
        }
        exactly *= (count - rank) as f64 / (rank + 1) as f64;
    }
    ends
}

/// The median, with its interval in round brackets. Too few values for that get their range, in square ones.
pub fn spread(values: &[f64]) -> String {
    if values.is_empty() {
        return String::new();
    }
    let [lowest, middle, highest] = [0.0, 0.5, 1.0].map(|share| number(quantile(values, share)));
    match interval(values) {
        Some([low, high]) => format!("{middle} ({}-{})", number(low), number(high)),
        None => format!("{middle} [{lowest}-{highest}]"),
    }
}

pub fn heading(title: &str, columns: &[&str]) {
    println!("\n### {title}\n");
    row(columns);
    row(&vec!["---"; columns.len()]);
}

pub fn row(cells: &[&str]) {
    println!("| {} |", cells.join(" | "));
}

/// About three figures, with commas between thousands.
pub fn number(value: f64) -> String {
    match value {
        ..10.0 => format!("{value:.2}"),
        ..100.0 => format!("{value:.1}"),
        _ => {
            let unit = 10_f64.powf(value.log10().floor() - 2.0);
            let mut digits = format!("{:.0}", (value / unit).round() * unit);
            (1..digits.len()).rev().skip(2).step_by(3).for_each(|at| digits.insert(at, ','));
            digits
        }
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn numbers_keep_three_figures() {
        let printed = [0.0, 0.456, 12.34, 123.4, 999.9, 12_345.0, 456_789.0, 2_814_000.0].map(super::number);
        assert_eq!(printed, ["0.00", "0.46", "12.3", "123", "1,000", "12,300", "457,000", "2,810,000"]);
    }

    #[test]
    fn intervals_have_the_ranks_of_the_sign_test() {
        let ranks = |count: u32| super::interval(&Vec::from_iter((1..=count).rev().map(f64::from)));
        let expected = [None, Some([1.0, 6.0]), Some([2.0, 8.0]), Some([6.0, 15.0]), Some([40.0, 61.0])];
        assert_eq!([5, 6, 9, 20, 100].map(ranks), expected);
    }
}
