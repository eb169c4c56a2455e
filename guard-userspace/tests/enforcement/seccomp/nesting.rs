//! An `exec` beneath another joins its supervisor.

use serde_json::json;

use crate::support::{Case, Launch, Setup, policy};

pub fn cases() -> Vec<Case> {
    vec![Case::new(an_exclusion_that_cannot_be_kept_is_refused)]
}

fn an_exclusion_that_cannot_be_kept_is_refused() {
    let (outer, inner) = (Setup::new(), Setup::new());
    inner.set_policy(&policy::document(
        "picky",
        json!({"exclude": [{"executable": "cat"}], "rules": policy::rules()}),
    ));
    let finished = outer
        .exec_alone(&[])
        .args(inner.exec_alone(&[]).words())
        .args(["echo", "ran"])
        .finish();
    assert_eq!(finished.fails(125, "exec.cannot-nest").stdout, "");
}
