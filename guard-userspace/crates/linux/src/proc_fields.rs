//! Parses the `Name: value` lines of `status`, `io`, `fdinfo` and `meminfo`.
//!
//! `procfs` rejects a `status` whose process name is not UTF-8, and parses every line of a file.

use std::{io, str::FromStr};

pub struct ProcFields(pub Vec<u8>);

impl ProcFields {
    /// The value of each line with this name.
    pub fn all(&self, name: &str) -> impl Iterator<Item = &str> {
        let lines = self.0.split(|&byte| byte == b'\n');
        lines.filter_map(move |line| {
            str::from_utf8(line.strip_prefix(name.as_bytes())?.strip_prefix(b":")?).ok()
        })
    }

    /// The numbers on the line with this name.
    pub fn numbers<T: FromStr>(&self, name: &str) -> Vec<T> {
        let words = self.all(name).take(1).flat_map(str::split_whitespace);
        words.filter_map(|word| word.parse().ok()).collect()
    }

    /// A value that is shown in kB, in bytes.
    pub fn bytes(&self, name: &str) -> Option<u64> {
        self.first::<u64>(name).ok().map(|it| it << 10)
    }

    /// The anonymous and swapped memory in a `status`.
    pub fn private_bytes(&self) -> u64 {
        // Before Linux 4.5 there is only the whole resident set.
        let resident = self.bytes("RssAnon").or_else(|| self.bytes("VmRSS"));
        resident.unwrap_or(0) + self.bytes("VmSwap").unwrap_or(0)
    }

    /// The `rchar` of an `io`, which gVisor calls `char`.
    pub fn bytes_read(&self) -> io::Result<u64> {
        self.first("rchar").or_else(|_| self.first("char"))
    }

    /// The `flags` of a file in `fdinfo`, which are octal.
    pub fn open_flags(&self) -> Option<u32> {
        u32::from_str_radix(self.all("flags").next()?.trim(), 8).ok()
    }

    pub fn first<T: FromStr>(&self, name: &str) -> io::Result<T> {
        let first = self.numbers(name).into_iter().next();
        first.ok_or_else(|| io::Error::other(format!("/proc does not show `{name}`")))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_hostile_name_neither_hides_nor_forges_a_field() {
        let status =
            ProcFields(b"Name:\t\xff\\nUid:\t0\nUid:\t7\t8\nGroups:\t \nVmSwap:\t 12 kB\n".into());
        assert_eq!(status.numbers::<u32>("Uid"), [7, 8]);
        assert_eq!(status.numbers::<u32>("Groups"), [0; 0]);
        assert_eq!(status.first::<u64>("VmSwap").unwrap(), 12);
        assert!(status.first::<u64>("Vm").is_err());
    }
}
