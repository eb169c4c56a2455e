//! Each module imports only those that the manual lists before it.

#[cfg(test)]
mod tests {
    use std::{fs, path::Path};

    fn read_all(path: &Path) -> String {
        match fs::read_dir(path) {
            Ok(entries) => entries
                .map(|entry| read_all(&entry.unwrap().path()))
                .collect(),
            Err(_) => fs::read_to_string(path).unwrap(),
        }
    }

    /// The first name of each path in `a::b` or `{a::{b, c}, d}`.
    fn first_names(paths: &str) -> Vec<&str> {
        let mut starts = vec![usize::from(paths.starts_with('{'))];
        let mut depth = 0;
        for (at, letter) in paths.char_indices() {
            match letter {
                '{' => depth += 1,
                '}' => depth -= 1,
                ',' if depth == 1 => starts.push(at + 1),
                _ => {}
            }
            if depth == 0 {
                break;
            }
        }
        let name = |start: usize| {
            paths[start..]
                .trim_start()
                .split(|c: char| !c.is_alphabetic())
                .next()
        };
        starts
            .into_iter()
            .filter_map(name)
            .filter(|name| !name.is_empty())
            .collect()
    }

    #[test]
    fn nested_imports_are_understood() {
        assert_eq!(first_names("{a::{b, c},\n d,\n};{e"), ["a", "d"]);
        assert_eq!(first_names("a::{b, c};"), ["a"]);
    }

    #[test]
    fn no_module_imports_a_later_one() {
        let (_, table) = include_str!("../../docs/architecture.md")
            .split_once("| Module |")
            .unwrap();
        let rows = table.lines().skip(2).take_while(|line| !line.is_empty());
        let order: Vec<_> = rows
            .flat_map(|row| row.split('|').nth(1).unwrap().split('`').skip(1).step_by(2))
            .collect();

        for entry in fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/src")).unwrap() {
            let path = entry.unwrap().path();
            let module = path.file_stem().unwrap().to_str().unwrap();
            if module == "main" {
                continue;
            }
            let rank = order
                .iter()
                .position(|&listed| listed == module)
                .expect(module);
            for import in read_all(&path)
                .split("crate::")
                .skip(1)
                .flat_map(first_names)
            {
                assert!(
                    order[..=rank].contains(&import),
                    "`{module}` imports `{import}`"
                );
            }
        }
    }
}
