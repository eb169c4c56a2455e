//! The manual lists every error code that the source can give.

#[cfg(test)]
mod tests {
    use std::{fs, path::Path};

    const FAMILIES: [&str; 15] = [
        "docker",
        "events",
        "exec",
        "explain",
        "guard",
        "host",
        "kubernetes",
        "man",
        "metrics",
        "persist",
        "policy",
        "report",
        "status",
        "system",
        "workload",
    ];

    fn read_all(path: &Path) -> String {
        match fs::read_dir(path) {
            Ok(entries) => entries
                .map(|entry| read_all(&entry.unwrap().path()))
                .collect(),
            Err(_) => fs::read_to_string(path).unwrap_or_default(),
        }
    }

    fn is_code(literal: &str) -> bool {
        literal.split_once('.').is_some_and(|(family, name)| {
            let is_file = ["yaml", "json", "jsonl", "sock", "log"].contains(&name);
            let is_attribute = name == "sockprotoname";
            let is_word = !name.is_empty()
                && name
                    .bytes()
                    .all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-'));
            FAMILIES.contains(&family) && is_word && !is_file && !is_attribute
        })
    }

    #[test]
    fn every_code_is_in_the_manual() {
        let package = Path::new(env!("CARGO_MANIFEST_DIR"));
        let (source, manual) = (
            read_all(&package.join("src")) + &read_all(&package.join("crates")),
            read_all(&package.join("../docs")),
        );
        let codes: Vec<_> = source
            .split('"')
            .filter(|literal| is_code(literal))
            .collect();
        assert!(codes.contains(&"policy.invalid-size"));
        let missing: Vec<_> = codes
            .iter()
            .filter(|code| !manual.contains(&format!("`{code}`")))
            .collect();
        assert!(missing.is_empty(), "{missing:?}");
    }
}
