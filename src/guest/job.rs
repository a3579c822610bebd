//! A target's container: runs approved blocks, and masks secrets before the engine can log them.
//!
//! The job arrives on stdin, because secrets in the environment would show in `docker inspect`. If
//! the daemon dies before sending it, or someone starts the container again, nothing runs.

mod probe;

use std::fs::{self, File};
use std::io::{self, PipeReader, PipeWriter, Read, Write};
use std::path::Path;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, bail, ensure};
use tokio::time::{Instant, timeout_at};

use crate::files;
use crate::paths::GUEST_DIR;
use crate::process::{self, ProcessGroup};
use crate::protocol::message::{Block, Job};
use crate::protocol::redact::Redactor;
use crate::protocol::verdict::{Failure, Rollback, VERDICT_FILE, Verdict};
use crate::protocol::{OTHER_FILES_DIR, REPO_DIR, frame};

const SCRIPTS_DIR: &str = "/tmp/agentlab";
const CHUNK_SIZE: usize = 64 << 10;

/// Where the verdict is recorded.
pub struct VerdictFiles {
    /// A file that gets it too, and that cannot be replaced by another.
    pub copy: Option<&'static str>,
}

pub async fn run_from_stdin() -> Result<u8> {
    let mut stdin = tokio::io::stdin();
    run(frame::receive(&mut stdin), VerdictFiles { copy: None }).await
}

/// Returns the exit code of the block that failed, or 0.
pub async fn run(
    receive: impl Future<Output = io::Result<Job>>,
    verdicts: VerdictFiles,
) -> Result<u8> {
    process::adopt_orphans()?;
    ensure!(
        !Path::new(VERDICT_FILE).exists(),
        "this container has been started before, so nothing ran now"
    );
    verdicts.record(&Verdict::NotBegun)?;
    let job = receive.await.context("no job arrived, so nothing ran")?;
    if let Some(program) = missing_interpreter(&job) {
        verdicts.record(&Verdict::MissingProgram(program.into()))?;
        bail!("the target's image has no {program}, so nothing ran");
    }

    let (output, log) = io::pipe()?;
    let redactor = Redactor::new(job.secrets.values().map(String::as_str));
    let printer = std::thread::spawn(move || print_redacted(output, redactor));

    verdicts.record(&Verdict::Begun)?;
    let failure = run_steps(&job, &log).await?;
    let verdict = match failure {
        Some(cause) => Verdict::Failed {
            cause,
            rollback: roll_back(&job, &log).await?,
        },
        None => Verdict::Succeeded,
    };
    if let Err(error) = verdicts.record(&verdict) {
        writeln!(&log, "== {error:#}")?;
    }
    drop(log);
    let _ = printer.join();
    Ok(failure.map_or(0, Failure::exit_code))
}

async fn run_steps(job: &Job, log: &PipeWriter) -> Result<Option<Failure>> {
    let mut failure = None;
    if job.is_probe {
        let deadline = Instant::now() + job.timeout;
        for block in &job.steps {
            failure = failure.or(probe::run(job, block, deadline, log).await?);
        }
    } else {
        failure = run_blocks(job, "step", &job.steps, log).await?;
    }
    // What a step left running could otherwise undo the rollback's work.
    process::kill_descendants().await;
    if failure.is_none() && !probe::is_healthy(job, log).await? {
        return Ok(Some(Failure::Unhealthy));
    }
    Ok(failure)
}

/// The working folder keeps its path, since tools such as Compose take a name from that.
fn switch_to_other_files() -> Result<()> {
    let working_folder = Path::new(REPO_DIR);
    files::remove_contents(working_folder)?;
    for entry in fs::read_dir(OTHER_FILES_DIR)? {
        let entry = entry?;
        fs::rename(entry.path(), working_folder.join(entry.file_name()))?;
    }
    Ok(())
}

/// This is asked before the first step, so that a deploy does not stop halfway for it.
fn missing_interpreter(job: &Job) -> Option<&'static str> {
    let of_check = job.health_check.iter().map(|check| &check.block);
    let blocks = job.steps.iter().chain(&job.rollback).chain(of_check);
    blocks
        .map(|block| block.language.interpreter()[0])
        .find(|program| Command::new(program).args(["-c", ""]).status().is_err())
}

impl VerdictFiles {
    /// The verdict is on the disk when this returns, so that after a power cut `NotBegun` is still
    /// true.
    fn record(&self, verdict: &Verdict) -> Result<()> {
        if let Some(path) = self.copy {
            write_synced(Path::new(path), verdict)
                .with_context(|| format!("cannot write {path}"))?;
        }
        write_verdict(verdict).with_context(|| format!("cannot write {VERDICT_FILE}"))
    }
}

fn write_synced(path: &Path, verdict: &Verdict) -> io::Result<()> {
    let mut file = File::create(path)?;
    file.write_all(&serde_json::to_vec(verdict)?)?;
    file.sync_all()
}

fn write_verdict(verdict: &Verdict) -> io::Result<()> {
    let draft = Path::new(GUEST_DIR).join("verdict.new");
    write_synced(&draft, verdict)?;
    fs::rename(draft, VERDICT_FILE)?;
    File::open(GUEST_DIR)?.sync_all()
}

async fn roll_back(job: &Job, mut log: &PipeWriter) -> Result<Rollback> {
    if job.rollback.is_empty() {
        return Ok(Rollback::Absent);
    }
    if job.rolls_back_to_other_files
        && let Err(error) = switch_to_other_files()
    {
        writeln!(
            log,
            "== the earlier files cannot be put in place: {error:#}"
        )?;
        return Ok(Rollback::Failed);
    }
    let failure = run_blocks(job, "rollback", &job.rollback, log).await?;
    process::kill_descendants().await;
    if failure.is_some() {
        return Ok(Rollback::Failed);
    }
    writeln!(log, "== rolled back")?;
    if !probe::is_healthy(job, log).await? {
        return Ok(Rollback::Unhealthy);
    }
    Ok(Rollback::Succeeded)
}

/// The steps have the job's timeout between them, and the rollback has the same again.
async fn run_blocks(
    job: &Job,
    stage: &str,
    blocks: &[Block],
    mut log: &PipeWriter,
) -> Result<Option<Failure>> {
    let deadline = Instant::now() + job.timeout;
    for (number, block) in (1..).zip(blocks) {
        writeln!(log, "== {stage} {number} of {}", blocks.len())?;
        let script = Path::new(SCRIPTS_DIR).join(format!("{stage}-{number}"));
        let group = start_block(job, block, &script, log)?;

        let Ok(exit) = timeout_at(deadline, group.wait()).await else {
            group.stop().await?;
            process::kill_descendants().await;
            writeln!(log, "== {stage} {number} ran out of time")?;
            return Ok(Some(Failure::TimedOut));
        };
        let code = exit?.shell_code();
        if code == 0 {
            continue;
        }
        writeln!(log, "== {stage} {number} failed with exit code {code}")?;
        return Ok(Some(Failure::ExitCode(code)));
    }
    Ok(None)
}

fn start_block(job: &Job, block: &Block, script: &Path, log: &PipeWriter) -> Result<ProcessGroup> {
    files::write(script, &block.code)?;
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
    Ok(ProcessGroup::spawn(command)?)
}

fn print_redacted(mut output: PipeReader, mut redactor: Redactor) -> io::Result<()> {
    let mut stdout = io::stdout().lock();
    let mut chunk = vec![0; CHUNK_SIZE];
    let mut has_ended_line = true;
    loop {
        let length = output.read(&mut chunk)?;
        if length == 0 {
            break;
        }
        has_ended_line = chunk[length - 1] == b'\n';
        stdout.write_all(&redactor.push(&chunk[..length]))?;
        stdout.flush()?;
    }
    stdout.write_all(&redactor.finish())?;
    // An engine may not pass on a last line that has no end.
    if !has_ended_line {
        stdout.write_all(b"\n")?;
    }
    stdout.flush()
}
