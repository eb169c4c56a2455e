//! Prints figures as the lines of JSON that xtask reads.

use clap::ValueEnum;

pub fn report(setup: &str, measure: &str, value: f64) {
    let figure = serde_json::json!({ "setup": setup, "measure": measure, "value": value });
    println!("{figure}");
}

/// The word for `value` on the command line, and in reports.
pub fn name(value: impl ValueEnum) -> String {
    (value.to_possible_value()).map_or_else(String::new, |word| word.get_name().to_owned())
}

pub fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}
