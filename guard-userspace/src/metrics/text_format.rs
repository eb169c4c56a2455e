//! Converts OpenMetrics to Prometheus's older text format, for a client that accepts only that.

pub const CONTENT_TYPE: &str = "text/plain; version=0.0.4; charset=utf-8";

pub fn is_wanted(accept: &str) -> bool {
    accept.contains("text/plain") && !accept.contains("openmetrics")
}

/// The samples are the same. Only a counter's `HELP` and `TYPE` lines differ: they get the suffix
/// `_total`.
pub fn from_open_metrics(text: &str) -> String {
    let mut converted = text.to_owned();
    let types = text.lines().filter_map(|line| line.strip_prefix("# TYPE "));
    for counter in types.filter_map(|line| line.strip_suffix(" counter")) {
        for kind in ["HELP", "TYPE"] {
            let start = format!("# {kind} {counter}");
            converted = converted.replacen(&format!("{start} "), &format!("{start}_total "), 1);
        }
    }
    converted
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::metrics::{Refusals, Snapshot};

    #[test]
    fn every_sample_is_described_under_its_own_name() {
        let text = from_open_metrics(&Snapshot::default().render(&Refusals::default()));
        assert!(text.contains("\nreadguard_holds_total 0\n"));
        for sample in text.lines().filter(|line| !line.starts_with('#')) {
            let name = sample.split([' ', '{']).next().unwrap();
            for kind in ["HELP", "TYPE"] {
                assert!(text.contains(&format!("# {kind} {name} ")), "{name}");
            }
        }
    }

    #[test]
    fn open_metrics_is_the_default() {
        assert!(is_wanted("text/plain;version=0.0.4"));
        assert!(!is_wanted("*/*") && !is_wanted("application/openmetrics-text,text/plain;q=0.5"));
    }
}
