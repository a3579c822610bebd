//! Commands in a running container.

use std::io;

use anyhow::{Result, bail};
use bollard::Docker;
use bollard::container::{AttachContainerResults, LogOutput};
use bollard::exec::{CreateExecOptions, ResizeExecOptions, StartExecResults};
use futures_util::TryStreamExt;
use tokio_util::io::StreamReader;

use crate::runtime::terminal::{self, Printed, WindowSize};
use crate::runtime::workspace::{ONLOOKER, ONLOOKER_ENV};
use crate::runtime::{Duplex, Visitor};

pub(super) async fn open(client: &Docker, container: &str, argv: &[&str]) -> Result<Duplex> {
    let options = CreateExecOptions {
        cmd: Some(argv.to_vec()),
        working_dir: Some("/"),
        attach_stdin: Some(true),
        attach_stdout: Some(true),
        ..Default::default()
    };
    let exec_id = client.create_exec(container, options).await?.id;
    let streams = start(client, container, &exec_id).await?;
    let chunks = streams
        .output
        .map_ok(LogOutput::into_bytes)
        .map_err(io::Error::other);
    Ok(Duplex {
        reader: Box::new(StreamReader::new(chunks)),
        writer: Box::new(streams.input),
    })
}

pub(super) async fn output(
    client: &Docker,
    container: &str,
    argv: &[&str],
) -> Result<Option<String>> {
    let options = CreateExecOptions {
        cmd: Some(argv.to_vec()),
        working_dir: Some("/"),
        env: Some(vec!["HOME=/tmp"]),
        attach_stdout: Some(true),
        ..Default::default()
    };
    let exec_id = client.create_exec(container, options).await?.id;
    let mut streams = start(client, container, &exec_id).await?;
    let mut printed = Vec::new();
    while let Some(chunk) = streams.output.try_next().await? {
        printed.extend(chunk.into_bytes());
    }
    let has_succeeded = client.inspect_exec(&exec_id).await?.exit_code == Some(0);
    Ok(has_succeeded.then(|| String::from_utf8_lossy(&printed).into_owned()))
}

pub(super) async fn on_terminal(
    client: &Docker,
    container: &str,
    argv: &[String],
    visitor: Visitor,
) -> Result<i64> {
    let mut env: Vec<String> = terminal::type_variable().into_iter().collect();
    let mut user = None;
    if visitor == Visitor::Onlooker {
        env.extend(ONLOOKER_ENV.map(String::from));
        user = Some(ONLOOKER.to_string());
    }
    let options = CreateExecOptions {
        cmd: Some(argv.to_vec()),
        env: Some(env),
        user,
        tty: Some(terminal::is_present()),
        attach_stdin: Some(true),
        attach_stdout: Some(true),
        attach_stderr: Some(true),
        ..Default::default()
    };
    let exec_id = client.create_exec(container, options).await?.id;
    let streams = start(client, container, &exec_id).await?;

    let exec_id = exec_id.as_str();
    let resize = |size: WindowSize| async move {
        let options = ResizeExecOptions {
            height: size.rows,
            width: size.columns,
        };
        // This fails if the command has ended or has no terminal, and then the size is of no use.
        let _ = client.resize_exec(exec_id, options).await;
    };
    join_to_terminal(streams, resize).await?;
    Ok(client.inspect_exec(exec_id).await?.exit_code.unwrap_or(1))
}

pub(super) async fn join_to_terminal<Resized: Future<Output = ()>>(
    streams: AttachContainerResults,
    resize: impl Fn(WindowSize) -> Resized,
) -> Result<()> {
    let output = streams.output.err_into().map_ok(|chunk| match chunk {
        LogOutput::StdErr { message } => Printed::Error(message),
        other => Printed::Out(other.into_bytes()),
    });
    terminal::connect(streams.input, output, resize).await
}

pub(super) async fn start(
    client: &Docker,
    container: &str,
    exec_id: &str,
) -> Result<AttachContainerResults> {
    match client.start_exec(exec_id, None).await? {
        StartExecResults::Attached { output, input } => {
            Ok(AttachContainerResults { output, input })
        }
        StartExecResults::Detached => bail!("the engine did not attach to {container}"),
    }
}
