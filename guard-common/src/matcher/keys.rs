//! Stable 64-bit keys for what selects a process: a tag, executable, variable, user, pod or
//! container.
//!
//! Each key is built a byte at a time, so an eBPF program can compute it while it reads a name. No
//! key is zero, and none has the [`AUDIT_ONLY`] bit.

use super::marks::AUDIT_ONLY;

const BASIS: u64 = 0xcbf2_9ce4_8422_2325;
const PRIME: u64 = 0x100_0000_01b3;

/// 2^64 over the golden ratio, whose multiples stay furthest from each other.
const SPREAD: u64 = 0x9e37_79b9_7f4a_7c15;

/// Hashes a key to one of `len` cells. `len` must be a power of two.
#[inline(always)]
pub const fn cell_of(key: u64, len: usize) -> u32 {
    (key.wrapping_mul(SPREAD) >> (64 - len.ilog2())) as u32
}

/// Keeps equal names of different kinds apart.
#[derive(Clone, Copy)]
enum KeyKind {
    Tag = 1,
    ExecutableName,
    ExecutablePath,
    Container,
    Internal,
    Pod,
    Variable,
    User,
}

#[inline(always)]
const fn key(kind: KeyKind, hash: u64) -> u64 {
    let mixed = (hash ^ hash >> 32).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    (mixed >> 4 | (kind as u64) << 60) & !AUDIT_ONLY
}

/// The FNV-1a hash of a name.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct NameHash(pub u64);

impl NameHash {
    pub const EMPTY: Self = Self(BASIS);
    const DOT: Self = Self::EMPTY.push(b'.');

    #[inline(always)]
    #[must_use]
    pub const fn push(self, byte: u8) -> Self {
        Self((self.0 ^ byte as u64).wrapping_mul(PRIME))
    }

    pub fn of(name: &[u8]) -> Self {
        name.iter().fold(Self::EMPTY, |hash, &byte| hash.push(byte))
    }

    #[inline(always)]
    pub const fn executable_key(self) -> u64 {
        key(KeyKind::ExecutableName, self.0)
    }

    /// For the hash of `NAME`, or of `NAME=value`.
    #[inline(always)]
    pub const fn variable_key(self) -> u64 {
        key(KeyKind::Variable, self.0)
    }
}

/// A polynomial hash of a path's components, which can grow at either end. The kernel side reads a
/// string from its start, but a file's path from its leaf.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PathHash {
    sum: u64,
    weight: u64,
}

impl PathHash {
    pub const ROOT: Self = Self { sum: 0, weight: 1 };

    #[inline(always)]
    pub const fn component(name: NameHash) -> Self {
        if name.0 == NameHash::EMPTY.0 || name.0 == NameHash::DOT.0 {
            return Self::ROOT;
        }
        Self {
            sum: name.0 ^ name.0 >> 29,
            weight: 0xd6e8_feb8_6659_fd93,
        }
    }

    /// This path, followed by `tail`.
    #[inline(always)]
    #[must_use]
    pub const fn join(self, tail: Self) -> Self {
        Self {
            sum: self.sum.wrapping_mul(tail.weight).wrapping_add(tail.sum),
            weight: self.weight.wrapping_mul(tail.weight),
        }
    }

    /// A whole path that can only be extended at its leaf, from its [`sum`](Self::sum).
    #[inline(always)]
    pub const fn absolute(sum: u64) -> Self {
        Self { sum, weight: 1 }
    }

    #[inline(always)]
    pub const fn sum(self) -> u64 {
        self.sum
    }

    #[inline(always)]
    pub const fn executable_key(self) -> u64 {
        key(KeyKind::ExecutablePath, self.sum)
    }
}

/// The mark and the run of the thread that performs the self-test.
pub const PROBE_KEY: u64 = key(KeyKind::Internal, 1);

pub fn tag_key(tag: &str) -> u64 {
    key(KeyKind::Tag, NameHash::of(tag.as_bytes()).0)
}

/// The longest `NAME=value` that an `env` selector can match.
pub const MAX_VARIABLE_BYTES: usize = 126;

/// The key of an `env` selector: `NAME`, or `NAME=value`.
pub fn variable_key(selector: &[u8]) -> u64 {
    NameHash::of(selector).variable_key()
}

pub fn is_variable_key(key: u64) -> bool {
    key >> 60 == KeyKind::Variable as u64
}

#[inline(always)]
pub const fn user_key(uid: u32) -> u64 {
    key(KeyKind::User, uid as u64)
}

/// The key of an `executable` selector: a bare name, or an absolute path.
pub fn executable_key(selector: &[u8]) -> u64 {
    if !selector.starts_with(b"/") {
        return NameHash::of(selector).executable_key();
    }
    selector
        .split(|&byte| byte == b'/')
        .map(|name| PathHash::component(NameHash::of(name)))
        .fold(PathHash::ROOT, PathHash::join)
        .executable_key()
}

/// Finds the pod UID or container id that ends a cgroup's name, as in
/// `kubepods-pod<uid>.slice`, `pod<uid>`, `docker-<id>.scope` or `<id>`.
///
/// A pod's has 32 hexadecimal digits after `pod`, whichever separators the
/// cgroup driver put between them, and a container's has 64. Other units are
/// named after a UUID too, and must not pass for either.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct IdScanner {
    high: u64,
    low: u64,
    /// Digits in the current run, and the flags below.
    pub progress: u64,
}

impl IdScanner {
    const DIGITS: u64 = 0xffff;
    const SUFFIX: u64 = 1 << 16;
    /// `crio-conmon-<id>` and `libpod-conmon-<id>` hold a container's monitor,
    /// which is not the container.
    const MONITOR: u64 = 1 << 17;
    /// The run follows an `o`, so its first digit may be the `d` of `pod`.
    const AFTER_O: u64 = 1 << 18;

    /// The progress after `byte`. This is separate from [`push`](Self::push) so that the verifier
    /// can check its branches once, and not once for each byte.
    #[inline(always)]
    pub const fn advance(progress: u64, byte: u8) -> u64 {
        match byte {
            _ if progress & Self::SUFFIX != 0 => progress,
            b'0'..=b'9' | b'a'..=b'f' => progress + 1,
            b'-' | b'_' => progress,
            b'.' if progress & Self::DIGITS >= 32 => progress | Self::SUFFIX,
            b'n' => Self::MONITOR,
            b'o' => Self::AFTER_O,
            _ => 0,
        }
    }

    /// Takes in `byte`, with the `progress` that [`advance`](Self::advance) returned for it.
    #[inline(always)]
    pub const fn push(&mut self, byte: u8, progress: u64) {
        if progress == self.progress.wrapping_add(1) {
            self.high = self.high << 4 | self.low >> 60;
            self.low = self.low << 4 | ((byte & 0xf) + 9 * (byte >> 6)) as u64;
        }
        self.progress = progress;
    }

    /// The id's key, or 0 when the name held none.
    #[inline(always)]
    pub const fn finish(&self) -> u64 {
        let digits = self.high.wrapping_mul(PRIME) ^ self.low;
        if self.is_pod() {
            key(KeyKind::Pod, digits)
        } else if self.progress & Self::DIGITS >= 64 && self.progress & Self::MONITOR == 0 {
            key(KeyKind::Container, digits)
        } else {
            0
        }
    }

    #[inline(always)]
    const fn is_pod(&self) -> bool {
        self.progress & !Self::SUFFIX == Self::AFTER_O | 33
    }

    fn over<'a>(name: impl IntoIterator<Item = &'a u8>) -> Self {
        let mut scanner = Self::default();
        for &byte in name {
            scanner.push(byte, Self::advance(scanner.progress, byte));
        }
        scanner
    }
}

/// The key of a container's id, or of a cgroup named after a container or a pod.
pub fn container_key(name: &[u8]) -> Option<u64> {
    Some(IdScanner::over(name).finish()).filter(|&key| key != 0)
}

/// The key of a pod's UID. It is never a container's, whatever the UID claims to be.
pub fn pod_key(uid: &[u8]) -> Option<u64> {
    let scanner = IdScanner::over(b"pod".iter().chain(uid));
    scanner.is_pod().then(|| scanner.finish())
}

#[cfg(test)]
mod tests {
    use super::*;

    const UID: &str = "0f3a6c1e-77b2-4d09-a8c5-91e04b7d2f66";
    const ID: &str = "9f2c5be1a0d34c77b8e6f1029384756a5b4c3d2e1f00112233445566778899aa";

    fn key_of(name: &str) -> Option<u64> {
        container_key(name.as_bytes())
    }

    #[test]
    fn every_cgroup_driver_gives_the_same_key() {
        let systemd = UID.replace('-', "_");
        for (id, cgroup) in [
            (UID, format!("pod{UID}")),
            (UID, format!("kubepods-pod{systemd}.slice")),
            (
                UID,
                format!("kubelet-kubepods-burstable-pod{systemd}.slice"),
            ),
            (&ID[..32], format!("kubepods-pod{}.slice", &ID[..32])),
            (ID, format!("docker-{ID}.scope")),
            (ID, format!("cri-containerd-{ID}.scope")),
            (ID, format!("crio-{ID}")),
            (ID, format!("libpod-{ID}.scope")),
            (ID, format!("system.slice:docker:{ID}")),
        ] {
            let key = pod_key(id.as_bytes()).or(key_of(id));
            assert!(key.is_some());
            assert_eq!(key_of(&cgroup), key, "{cgroup}");
        }
    }

    #[test]
    fn no_uid_stands_for_a_container() {
        for uid in [ID, &ID[32..], &format!("x{ID}")] {
            assert_ne!(pod_key(uid.as_bytes()), key_of(ID));
        }
    }

    #[test]
    fn other_cgroups_hold_no_id() {
        for cgroup in [
            "",
            "system.slice",
            "cafe",
            &format!("crio-conmon-{ID}.scope"),
            &format!("run-r{}.scope", &ID[..32]),
            &format!("snap.firefox.firefox-{UID}.scope"),
            &format!("app-audio-{UID}.scope"),
            &format!("tmux-spawn-{UID}.scope"),
        ] {
            assert_eq!(key_of(cgroup), None, "{cgroup}");
        }
    }

    #[test]
    fn a_path_hashes_alike_from_either_end() {
        let from_leaf = ["agent", "bin", "usr"]
            .map(|name| PathHash::component(NameHash::of(name.as_bytes())))
            .into_iter()
            .fold(PathHash::ROOT, |tail, parent| parent.join(tail));
        assert_eq!(
            from_leaf.executable_key(),
            executable_key(b"/usr/./bin//agent")
        );
        assert_ne!(
            executable_key(b"/bin/usr/agent"),
            executable_key(b"/usr/bin/agent")
        );
        assert_ne!(executable_key(b"agent"), tag_key("agent"));
    }
}
