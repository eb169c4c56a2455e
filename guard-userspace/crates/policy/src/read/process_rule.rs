//! Reads one of a policy's `processRules`.

use std::time::Duration;

use super::{field::Field, limit, rule};
use crate::{
    diagnostic::Diagnostic,
    model::{Condition, ProcessRule},
};

pub const KEYS: &[&str] = &["name", "enabled", "mode", "after", "reserve", "message"];
const MAX_AFTER: Duration = Duration::from_secs(24 * 3600);
/// Less is most likely a number that lacks its unit.
const MIN_RESERVE: u64 = 1 << 20;

/// `earlier` are the policy's process rules so far.
pub(super) fn read(field: Field, earlier: &[ProcessRule]) -> Result<ProcessRule, Diagnostic> {
    field.check_keys(KEYS)?;
    let name = field.required("name", Condition::OutOfMemory.name())?;
    let condition = name.one_of(
        "policy.invalid-value",
        &Condition::ALL.map(|it| (it.name(), it)),
    )?;
    if earlier.iter().any(|it| it.condition == condition) {
        let cause = format!(
            "there is already a process rule named `{}`",
            condition.name()
        );
        return Err(name.diagnose("policy.duplicate-rule", cause, "merge the two"));
    }
    let (its_key, other_key) = match condition {
        Condition::OutOfMemory => ("reserve", "after"),
        _ => ("after", "reserve"),
    };
    if let Some(other) = field.get(other_key) {
        let cause = format!("`{other_key}` has no effect in `{}`", condition.name());
        let cure = format!("use `{its_key}`, or remove it");
        return Err(other.diagnose_key("policy.unexpected-key", cause, &cure));
    }
    Ok(ProcessRule {
        condition,
        is_enabled: field.optional_bool("enabled")? != Some(false),
        mode: rule::mode(field)?,
        after: field.get("after").map(duration).transpose()?,
        reserve: field.get("reserve").map(reserve).transpose()?,
        message: field.get("message").map_or(Ok(None), rule::message)?,
    })
}

fn duration(field: Field) -> Result<Duration, Diagnostic> {
    let duration = humantime::parse_duration(field.text()?).ok();
    (duration.filter(|it| (ProcessRule::MIN_AFTER..=MAX_AFTER).contains(it))).ok_or_else(|| {
        let cause = "`after` must be a time from one second to one day";
        let cure = "write one in that range, with its unit, such as `30s` or `5m`";
        field.diagnose("policy.invalid-value", cause, cure)
    })
}

fn reserve(field: Field) -> Result<u64, Diagnostic> {
    let cure = "give the memory to keep free, such as `512MiB`";
    let size = limit::size(field, "to drop the rule, use `enabled: false`", cure)?;
    let too_small = || {
        field.diagnose(
            "policy.invalid-size",
            "`reserve` must be at least 1MiB",
            cure,
        )
    };
    (size >= MIN_RESERVE).then_some(size).ok_or_else(too_small)
}
