//! The kernel's type information: no look-up panics or hangs, however the types are linked.

use guard_bpf::btf::{Btf, Prototype};

pub fn run(input: &[u8]) -> bool {
    let Ok(btf) = Btf::parse(input.to_vec()) else {
        return false;
    };
    let prototype = Prototype {
        arguments: 2,
        first: "file",
    };
    let found = [
        btf.offset("file.a").is_some(),
        btf.offset("file.b.3.c").is_some(),
        btf.size_of("file").is_some(),
        btf.enumerator("id", "c").is_some(),
        btf.function("read").is_some(),
        !btf.functions("read", prototype).is_empty(),
    ];
    !found.contains(&false)
}
