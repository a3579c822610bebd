//! A target's container: runs approved blocks, and masks secrets before the engine can log them.
//!
//! The job arrives on stdin, because secrets in the environment would show in `docker inspect`. If the
//! daemon dies before sending it, or someone starts the container again, nothing runs.

use std::io::{self, PipeReader, PipeWriter, Read, Write};
use std::path::Path;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use tokio::time::{Instant, timeout_at};

use crate::files;
use crate::pipe::message::{Block, Exit, Job};
use crate::pipe::redact::Redactor;
use crate::pipe::{EXIT_TIMED_OUT, REPO_DIR, frame};
use crate::process::{self, Leader};

/// Returns the exit code of the block that failed, or 0.
pub async fn run() -> Result<u8> {
    process::adopt_orphans()?;
    let job: Job = frame::receive(&mut tokio::io::stdin()).await.context("no job arrived, so nothing ran")?;
    // Found out now, not halfway through a deploy.
    for block in job.steps.iter().chain(&job.rollback) {
        let program = block.language.interpreter()[0];
        let found = Command::new(program).args(["-c", ""]).status().is_ok();
        ensure!(found, "the target's image has no {program}, so nothing ran");
    }

    let (output, log) = io::pipe()?;
    let redactor = Redactor::new(job.secrets.values().map(String::as_str));
    let printer = std::thread::spawn(move || print_redacted(output, redactor));

    let code = run_blocks(&job, "step", &job.steps, &log).await?;
    if code != 0 && !job.rollback.is_empty() {
        let rolled_back = run_blocks(&job, "rollback", &job.rollback, &log).await? == 0;
        writeln!(&log, "== {}", if rolled_back { "rolled back" } else { "the rollback failed too" })?;
    }
    process::sweep().await;
    drop(log);
    let _ = printer.join();
    Ok(code)
}

/// The steps have the job's timeout between them, and the rollback has the same again.
async fn run_blocks(job: &Job, stage: &str, blocks: &[Block], mut log: &PipeWriter) -> Result<u8> {
    let deadline = Instant::now() + job.timeout;
    for (number, block) in (1..).zip(blocks) {
        writeln!(log, "== {stage} {number} of {}", blocks.len())?;
        let script = Path::new("/tmp/agentlab").join(format!("{stage}-{number}"));
        files::write(&script, &block.code)?;
        let interpreter = block.language.interpreter();
        let mut command = Command::new(interpreter[0]);
        command
            .args(&interpreter[1..])
            .arg(script)
            .current_dir(REPO_DIR)
            .envs(&job.env)
            .envs(&job.secrets)
            .stdin(Stdio::null())
            .stdout(log.try_clone()?)
            .stderr(log.try_clone()?);
        let leader = Leader::spawn(command)?;

        let Ok(exit) = timeout_at(deadline, leader.wait()).await else {
            leader.stop().await?;
            process::sweep().await;
            writeln!(log, "== {stage} {number} ran out of time")?;
            return Ok(EXIT_TIMED_OUT);
        };
        let code = match exit? {
            Exit::Code(0) => continue,
            Exit::Code(code) => code,
            Exit::Signal(signal) => 128 + signal,
        };
        writeln!(log, "== {stage} {number} failed with exit code {code}")?;
        return Ok(u8::try_from(code).unwrap_or(1));
    }
    Ok(0)
}

fn print_redacted(mut output: PipeReader, mut redactor: Redactor) -> io::Result<()> {
    let mut stdout = io::stdout().lock();
    let mut chunk = vec![0; 64 << 10];
    loop {
        let length = output.read(&mut chunk)?;
        stdout.write_all(&if length == 0 { redactor.finish() } else { redactor.push(&chunk[..length]) })?;
        stdout.flush()?;
        if length == 0 {
            return Ok(());
        }
    }
}
