//! Says how to let a refused read through: the rule to write, and where it goes.

use guard_linux::user::SudoUser;
use guard_policy::{API_VERSION, KIND, explain::RuleExplanation};
use guard_resolve::user_policies::UserPolicies;

/// `None` unless the rule refuses. `path` is the file's usual path.
pub fn advice(refusing: &RuleExplanation, path: &str, is_guard: bool) -> Option<String> {
    let details = refusing
        .details
        .as_ref()
        .filter(|it| it.enforced && refusing.action != "allow")?;
    let pattern = guard_events::path::stable(path, false)
        .concat()
        .replacen("/proc/1/", "/proc/*/", 1);
    let name = format!("allow-{}", refusing.rule.as_ref()?);
    let rule = format!(
        "- {{ name: {name}, paths: [{}], action: allow }}",
        guard_text::json(&pattern)
    );
    let policy = refusing.policy.as_ref()?;
    if let Some(place) = &details.policy_place {
        let lead = format!(
            "To allow it, put this first under `rules` of the policy `{policy}`, at {place}"
        );
        return Some(format!("{}:\n\n    {rule}\n", guard_text::printable(&lead)));
    }
    let file = match UserPolicies::of(SudoUser::from_env().ok()?.as_ref()) {
        Some(user) if !is_guard && !matches!(user.load(), Ok(None)) => {
            let dir = guard_text::printable(&user.dir.to_string_lossy()).into_owned();
            return Some(format!(
                "Your own policies are not the ones that apply here; they must select `tag: agent`, and `readguard check {dir}` finds any other mistake. To allow it, they need this first under `rules`:\n\n    {rule}\n"
            ));
        }
        Some(user) if !is_guard => format!(
            "{}, making the directory if need be; it is followed at once",
            user.dir.join("mine.yaml").display()
        ),
        _ => "a file, and give it to `--policy`".into(),
    };
    Some(format!(
        "To allow it, save this as {}:

apiVersion: {API_VERSION}
kind: {KIND}
metadata:
  name: mine
spec:
  workloads:
    - tag: agent
  rules:
    {rule}
  include: [baseline]
",
        guard_text::printable(&file)
    ))
}
