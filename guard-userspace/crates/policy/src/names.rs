//! The syntax of each kind of name. It follows Kubernetes, so that a policy file is also a
//! valid object there.

use crate::input_limits::MAX_TASK_ENV_BYTES;

/// The test for one kind of name, and the cure to show when a name fails it.
pub struct Form {
    pub accepts: fn(&str) -> bool,
    pub cure: &'static str,
}

/// Tags and the names of rules.
pub const WORD: Form = Form {
    accepts: is_word,
    cure: "use at most 63 letters, digits, `-`, `_` and `.`, with a letter or digit at each end",
};
/// The kernel keeps only 15 bytes of a thread's name.
pub(crate) const PROGRAM: Form = Form {
    accepts: |name| is_word(name) && name.len() <= 15,
    cure: "use one program's name as `ps -c` shows it: at most 15 letters, digits, `-`, `_` and `.`",
};
pub(crate) const POLICY: Form = Form {
    accepts: is_domain,
    cure: "use at most 253 lower-case letters, digits, `-` and `.`, with a letter or digit at each end",
};
pub(crate) const NAMESPACE: Form = Form {
    accepts: |name| is_word(name) && is_domain(name) && !name.contains('.'),
    cure: "use a namespace's exact name: at most 63 lower-case letters, digits and `-`",
};
pub(crate) const LABEL_KEY: Form = Form {
    accepts: |key| {
        key.split_once('/').map_or(is_word(key), |(domain, name)| {
            is_domain(domain) && is_word(name)
        })
    },
    cure: "use a Kubernetes label key, such as `app` or `example.com/team`",
};
pub(crate) const LABEL_VALUE: Form = Form {
    accepts: |value| value.is_empty() || is_word(value),
    cure: "use a label's exact value: at most 63 letters, digits, `-`, `_` and `.`",
};
/// Container engines allow nearly anything in a label.
pub(crate) const CONTAINER_LABEL: Form = Form {
    accepts: |text| text.len() <= 1024,
    cure: "use at most 1024 bytes",
};
pub(crate) const CONTAINER_GLOB: Form = Form {
    accepts: |glob| {
        let is_allowed =
            |letter: char| letter.is_ascii_alphanumeric() || "*?_.-/:@".contains(letter);
        (1..=512).contains(&glob.len()) && !glob.starts_with('/') && glob.chars().all(is_allowed)
    },
    cure: "write it as `docker ps` shows it; `*` and `?` are the only wildcards",
};
pub(crate) const VARIABLE: Form = Form {
    accepts: |name| {
        let is_allowed = |letter: char| letter.is_ascii_alphanumeric() || "_.-".contains(letter);
        (1..=MAX_TASK_ENV_BYTES).contains(&name.len()) && name.chars().all(is_allowed)
    },
    cure: "name one environment variable, without `$` or `=`, in at most 63 bytes",
};
pub(crate) const UNIT: Form = Form {
    accepts: |name| {
        let is_allowed =
            |letter: char| letter.is_ascii_alphanumeric() || r"*?:-_.\@".contains(letter);
        name.len() <= 240 && name.chars().all(is_allowed) && !name.contains("**")
    },
    cure: "write it as `systemctl list-units` shows it; `*` and `?` are the only wildcards",
};
pub(crate) const USER: Form = Form {
    accepts: |name| {
        let is_allowed = |letter: char| letter.is_alphanumeric() || r"-_.$@\".contains(letter);
        let is_id = name.bytes().all(|byte| byte.is_ascii_digit());
        let is_valid_id = !is_id || name.parse::<u32>().is_ok_and(|id| id != u32::MAX);
        name.len() <= 255 && name.chars().all(is_allowed) && !name.starts_with('-') && is_valid_id
    },
    cure: "write one user's name or id, such as `alice` or `1001`",
};

fn is_word(name: &str) -> bool {
    name.len() <= 63 && is_joined_by(name, "-_.")
}

fn is_domain(name: &str) -> bool {
    name.len() <= 253
        && !name.contains(char::is_uppercase)
        && name.split('.').all(|part| is_joined_by(part, "-"))
}

/// Whether `name` is letters and digits, with `separators` only between them.
fn is_joined_by(name: &str, separators: &str) -> bool {
    let is_plain = |letter: char| letter.is_ascii_alphanumeric();
    name.starts_with(is_plain)
        && name.ends_with(is_plain)
        && name
            .chars()
            .all(|letter| is_plain(letter) || separators.contains(letter))
}
