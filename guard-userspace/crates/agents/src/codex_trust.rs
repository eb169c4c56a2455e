//! Whether the user has trusted a hook in Codex, which otherwise skips it without a word.

use std::path::Path;

use jsonc_parser::cst::CstNode;
use serde_json::{Value, json};

use crate::{entries::HookEntry, settings, sha256};

/// Codex keeps a hash of each hook that was reviewed in `config.toml`, beside `hooks_file`. If it
/// ever hashes another way, a hook looks untrusted, which is the safe mistake.
pub fn is_trusted(hooks_file: &Path, event: &str, entry: &HookEntry) -> bool {
    let config = settings::read_text(&hooks_file.with_file_name("config.toml"));
    let config = config
        .ok()
        .flatten()
        .and_then(|it| toml::from_str::<Value>(&it).ok());
    let (config, event) = (config.unwrap_or_default(), snake_case(event));
    let hash = hash(&event, entry.group.to_serde_value().unwrap_or_default());
    // Trust is for one place in the file, so a hook that is put before this one ends it.
    let [group, hook] = [&entry.group, &entry.object]
        .map(|it| CstNode::from(it.clone()).element_index().unwrap_or(0));
    let real_dir = hooks_file.parent().and_then(|it| it.canonicalize().ok());
    let in_real_dir = real_dir.map(|it| it.join("hooks.json"));
    let is_trusted_as = |file: &Path| {
        let state = &config["hooks"]["state"][format!("{}:{event}:{group}:{hook}", file.display())];
        state["trusted_hash"] == *hash && state["enabled"] != false
    };
    config["features"]["hooks"] != false
        && (is_trusted_as(hooks_file) || in_real_dir.is_some_and(|it| is_trusted_as(&it)))
}

fn snake_case(event: &str) -> String {
    let with_gap = |(at, letter): (usize, char)| {
        let gap = (at != 0 && letter.is_ascii_uppercase()).then_some('_');
        gap.into_iter().chain([letter.to_ascii_lowercase()])
    };
    event.char_indices().flat_map(with_gap).collect()
}

/// `group` is the hook's entry in the list for `event`.
fn hash(event: &str, group: Value) -> String {
    let hook = &group["hooks"][0];
    let mut identity = json!({
        "event_name": event,
        "hooks": [{"async": false, "command": hook["command"], "timeout": hook["timeout"], "type": "command"}],
    });
    if let Some(matcher) = group.get("matcher") {
        identity["matcher"] = matcher.clone();
    }
    identity.sort_all_objects();
    format!("sha256:{}", sha256(&identity.to_string()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_hash_is_codexs() {
        let group =
            json!({"hooks": [{"type": "command", "command": "readguard hook", "timeout": 5}]});
        assert_eq!(
            hash(&snake_case("SessionStart"), group),
            "sha256:43c237bdd53b75fe3a628f848d7721bf6c6b43a08300cc86ec687ed1b8b90d9a"
        );
    }
}
