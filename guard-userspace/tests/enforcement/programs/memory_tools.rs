//! Programs that look into memory through `maps`, `mem` and `pagemap`.

use std::{env::consts::ARCH, path::Path};

use super::Script;
use crate::support::{Case, skip};

pub fn cases() -> Vec<Case> {
    vec![
        Case::new(gdb),
        Case::new(address_sanitizer),
        Case::new(tcmalloc),
        Case::new(rr_records),
        Case::dangerous(criu_dumps_a_process),
    ]
}

fn gdb() {
    let script = "gdb -nx -batch -iex 'set debuginfod enabled off' -ex starti -ex 'x/2i $pc' \
        -ex 'info proc mappings' -ex continue /bin/true";
    Script::new(&["gdb"], script).works("exited normally");
}

fn address_sanitizer() {
    Script::new(&["cc"], "cc -fsanitize=address main.c; ./a.out")
        .with_file(
            "main.c",
            "#include <stdio.h>\nint main(void) { puts(\"sanitized\"); }\n",
        )
        .works_if_it_does_unguarded("sanitized");
}

fn tcmalloc() {
    let library = format!("/usr/lib/{ARCH}-linux-gnu/libtcmalloc_minimal.so.4");
    if !Path::new(&library).exists() {
        skip("tcmalloc is not installed");
    }
    Script::new(
        &["grep"],
        &format!("LD_PRELOAD={library} grep tcmalloc /proc/self/maps"),
    )
    .works("libtcmalloc");
}

fn rr_records() {
    Script::new(&["rr"], "rr record -o trace echo recorded").works_if_it_does_unguarded("recorded");
}

fn criu_dumps_a_process() {
    let script = r#"mkfifo up
        setsid sh -c 'echo >up; exec sleep 120' </dev/null >/dev/null 2>&1 &
        read -r _ <up; trap "kill $!" EXIT
        criu dump --tree $! --leave-running --images-dir .; ls"#;
    Script::new(&["criu", "setsid"], script)
        .privileged()
        .works_if_it_does_unguarded("pagemap-");
}
