//! Language runtimes and their build tools.

use serde_json::json;

use super::Script;
use crate::support::{
    Case, MIB, Role,
    events::{self, assert_has},
};

pub fn cases() -> Vec<Case> {
    vec![
        Case::new(python_grows_while_it_takes_random_keys),
        Case::new(node),
        Case::new(the_jvm_keeps_one_random_descriptor),
        Case::new(static_go_may_poll_a_file_but_not_stream_pagemap),
        Case::new(cargo_builds),
    ]
}

fn python_grows_while_it_takes_random_keys() {
    let server = r"
import ssl, uuid
ballast, keys = [], set()
with open('/dev/urandom', 'rb', buffering=0) as random:
    for _ in range(1024):
        ballast.append(b'x' * (1 << 20))
        keys.add(random.read(32))
print(len(keys), 'keys')
";
    Script::new(&["python3"], "python3 server.py")
        .with_file("server.py", server)
        .works("1024 keys");
}

fn node() {
    let program = r"
const fs = require('fs'), key = Buffer.alloc(32);
require('os').cpus(); process.memoryUsage(); require('crypto').randomUUID();
fs.promises.open('/dev/urandom').then(file => file.read(key, 0, 32))
    .then(({ bytesRead }) => console.log(`${bytesRead} bytes`));
";
    Script::new(&["node"], "node main.js")
        .with_file("main.js", program)
        .works("32 bytes");
}

fn the_jvm_keeps_one_random_descriptor() {
    let program = r#"
public class Keys {
    public static void main(String[] arguments) throws Exception {
        var random = java.security.SecureRandom.getInstance("NativePRNGNonBlocking");
        var ballast = new java.util.ArrayList<byte[]>();
        long taken = 0;
        for (int round = 0; round < 300; round++) {
            ballast.add(new byte[1 << 20]);
            taken += random.generateSeed(8192).length;
        }
        System.out.println(taken + " bytes");
    }
}
"#;
    Script::new(
        &["java", "javac"],
        "java -Xmx768m -XX:+UseSerialGC -XX:TieredStopAtLevel=1 Keys.java",
    )
    .with_file("Keys.java", program)
    .works("2457600 bytes");
}

fn static_go_may_poll_a_file_but_not_stream_pagemap() {
    let program = r#"
package main

import (
	"errors"
	"io"
	"os"
	"syscall"
)

func main() {
	file, err := os.Open("/proc/self/status")
	buffer := make([]byte, 512)
	for round := 0; round < 8192 && err == nil; round++ {
		_, err = file.ReadAt(buffer, 0)
	}
	if err != nil {
		panic(err)
	}
	println("polled")

	pagemap, _ := os.Open("/proc/self/pagemap")
	_, err = io.CopyN(io.Discard, pagemap, 512<<20)
	println(errors.Is(err, syscall.EFBIG))
}
"#;
    let (finished, log) = Script::new(
        &["go"],
        "GOCACHE=$PWD/cache GOPATH=$PWD/path CGO_ENABLED=0 go run main.go",
    )
    .with_file("main.go", program)
    .guarded(Role::Baseline);
    finished.succeeds().says("polled\ntrue");
    assert_has(events::only(&log), json!({"rule": "pagemap"}));
    events::assert_after(&log[0], MIB);
}

fn cargo_builds() {
    let script = "cargo init -q --vcs none --name hello; cargo build -q --offline --target-dir out; out/debug/hello";
    Script::new(&["cargo"], script).works_if_it_does_unguarded("Hello, world!");
}
