//! An event log: its report is safe to show, and the policy suggested from it is valid.

use guard_events::report::{self, SuggestOptions, Suggestion, Summary};
use serde_json::Value;

use crate::{POLICIES, assert_printable};

pub fn run(input: &[u8]) -> bool {
    let mut summary = Summary::default();
    if report::read_lines(input, &mut summary).is_err() {
        return false;
    }
    let (mut text, mut json) = (Vec::new(), Vec::new());
    report::write_text(&summary, &mut text).unwrap();
    report::write_json(&summary, &mut json).unwrap();
    assert_printable(str::from_utf8(&text).unwrap());
    if serde_json::from_slice::<Value>(&json).unwrap()["events"] == 0 {
        return false;
    }
    let options = SuggestOptions {
        lifts: &["kernel-log".into()],
        has_given_policies: true,
    };
    let suggestion = Suggestion::new(&summary, &POLICIES, &options);
    for text in [suggestion.to_yaml().unwrap(), suggestion.to_json()] {
        assert_printable(&text);
        guard_policy::parse("suggestion", &text).unwrap();
    }
    (suggestion.warnings.iter()).for_each(|it| assert_printable(&it.to_string()));
    true
}
