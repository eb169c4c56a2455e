//! A policy file: its messages are safe to show, and what is accepted can be written and read back.

use guard_policy::{
    document,
    tables::{self, CompileOptions},
};

use crate::assert_printable;

pub fn run(input: &[u8]) -> bool {
    let Ok(text) = str::from_utf8(input) else {
        return false;
    };
    let loaded = match guard_policy::parse("fuzz.yaml", text) {
        Ok(loaded) => loaded,
        Err(errors) => {
            assert_printable(&errors.to_string());
            return false;
        }
    };
    assert_printable(&loaded.warnings.to_string());
    let written = Vec::from_iter(loaded.policies.iter().map(document::to_json));
    let read_back = document::from_json(&written).unwrap();
    assert_eq!(
        Vec::from_iter(read_back.iter().map(document::to_json)),
        written
    );
    tables::compile(&loaded.policies, &CompileOptions::default()).is_ok()
}
