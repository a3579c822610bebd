//! Runs a command that only looks at a target. One that hangs or floods is stopped, and has failed.

use std::io::{self, PipeWriter, Read, Write};
use std::path::Path;

use anyhow::Result;
use tokio::sync::oneshot;
use tokio::time::{Instant, sleep, sleep_until};

use super::{SCRIPTS_DIR, start_block};
use crate::process;
use crate::protocol::message::{Block, Job};
use crate::protocol::verdict::Failure;

const MAX_OUTPUT_BYTES: u64 = 1 << 20;

/// Tries the job's health check until it passes or its time is up. With none, it is healthy.
pub async fn is_healthy(job: &Job, mut log: &PipeWriter) -> Result<bool> {
    let Some(check) = &job.health_check else {
        return Ok(true);
    };
    let deadline = Instant::now() + check.timeout;
    loop {
        writeln!(log, "== verify")?;
        match run(job, &check.block, deadline, log).await? {
            None => {
                writeln!(log, "== healthy")?;
                return Ok(true);
            }
            Some(Failure::ExitCode(_)) if Instant::now() + check.pause < deadline => {
                sleep(check.pause).await;
            }
            Some(_) => {
                writeln!(log, "== unhealthy")?;
                return Ok(false);
            }
        }
    }
}

pub async fn run(
    job: &Job,
    block: &Block,
    deadline: Instant,
    mut log: &PipeWriter,
) -> Result<Option<Failure>> {
    let (output, input) = io::pipe()?;
    let group = start_block(job, block, &Path::new(SCRIPTS_DIR).join("probe"), &input)?;
    drop(input);
    let (tell_of_flood, flood) = oneshot::channel();
    let mut own_log = log.try_clone()?;
    let copier = std::thread::spawn(move || {
        let copied = io::copy(&mut output.take(MAX_OUTPUT_BYTES + 1), &mut own_log);
        let is_flood = copied.is_ok_and(|bytes| bytes > MAX_OUTPUT_BYTES);
        if is_flood {
            let _ = tell_of_flood.send(());
        }
        is_flood
    });

    let failure = tokio::select! {
        exit = group.wait() => match exit?.shell_code() {
            0 => None,
            code => Some(Failure::ExitCode(code)),
        },
        () = sleep_until(deadline) => Some(Failure::TimedOut),
        Ok(()) = flood => Some(Failure::Flooded),
    };
    process::kill_descendants().await;
    if copier.join().unwrap_or(true) {
        writeln!(log, "\n== it printed more than 1 MiB")?;
        return Ok(Some(Failure::Flooded));
    }
    match failure {
        Some(Failure::TimedOut) => writeln!(log, "== it ran out of time")?,
        Some(Failure::ExitCode(code)) if job.health_check.is_some() => {
            writeln!(log, "== exit code {code}")?
        }
        _ => {}
    }
    Ok(failure)
}
