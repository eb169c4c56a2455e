//! Running other programs, with errors that name them.

use std::{
    io::{self, Write},
    process::{Command, ExitStatus, Stdio},
    thread,
};

use anyhow::{Context, Result, ensure};

pub trait CommandExt {
    /// Runs to the end, and fails unless the program succeeds.
    fn run(&mut self) -> Result<()>;
    /// Like [`run`](Self::run), and returns what was written to stdout.
    fn bytes(&mut self) -> Result<Vec<u8>>;
    /// Like [`bytes`](Self::bytes), as trimmed text.
    fn text(&mut self) -> Result<String>;
    /// Whether the program exists and succeeds. Its output is dropped.
    fn succeeds(&mut self) -> bool;
    /// Runs to the end, copying output as it comes, and returns whether the program succeeded.
    fn stream(&mut self, out: impl Write + Send, err: impl Write) -> Result<bool>;
}

impl CommandExt for Command {
    fn run(&mut self) -> Result<()> {
        let status = self.status().with_context(|| cannot_start(self))?;
        check_status(self, status)
    }

    fn bytes(&mut self) -> Result<Vec<u8>> {
        let output = self.stderr(Stdio::inherit()).output();
        let output = output.with_context(|| cannot_start(self))?;
        check_status(self, output.status).map(|()| output.stdout)
    }

    fn text(&mut self) -> Result<String> {
        Ok(String::from_utf8_lossy(&self.bytes()?).trim().to_owned())
    }

    fn succeeds(&mut self) -> bool {
        self.output().is_ok_and(|output| output.status.success())
    }

    fn stream(&mut self, mut out: impl Write + Send, mut err: impl Write) -> Result<bool> {
        let child = self.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn();
        let mut child = child.with_context(|| cannot_start(self))?;
        let pipes = child.stdout.take().zip(child.stderr.take());
        let (mut stdout, mut stderr) = pipes.context("the pipes are missing")?;
        // A copy fails if xtask's own output is closed. The pipe is then dropped, so the child
        // gets EPIPE too.
        thread::scope(|scope| {
            scope.spawn(move || {
                io::copy(&mut stdout, &mut out)
                    .and_then(|_| out.flush())
                    .ok()
            });
            io::copy(&mut stderr, &mut err).ok();
            drop(stderr);
        });
        Ok(child.wait()?.success())
    }
}

fn cannot_start(command: &Command) -> String {
    format!("cannot start `{}`", command.get_program().display())
}

fn check_status(command: &Command, status: ExitStatus) -> Result<()> {
    let words = std::iter::once(command.get_program()).chain(command.get_args());
    let words: Vec<_> = words.map(|word| word.to_string_lossy()).collect();
    ensure!(
        status.success(),
        "`{}` ended with {status}",
        words.join(" ")
    );
    Ok(())
}

/// The word for `value` on a command line.
pub fn value_name(value: impl clap::ValueEnum) -> String {
    (value.to_possible_value()).map_or_else(String::new, |word| word.get_name().to_owned())
}
