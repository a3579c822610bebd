use std::process::ExitCode;

use anyhow::Result;
use tokio::signal::unix::{SignalKind, signal};

use super::terminal::aside;
use super::{GlobalArgs, block_on, passed_on, visit};
use crate::app::containers::{TreeFiles, image_spec};
use crate::base::problem::refuse;
use crate::model::config::Workspace;
use crate::model::values::Span;
use crate::protocol::EXIT_TIMED_OUT;
use crate::runtime::docker::{DockerEngine, ExecContainer, ExecSpec};
use crate::runtime::{ImageSpec, Limits};

/// Run one command in a fresh container that is as hardened as a workspace, with no network and no keys
///
/// It exits with the command's own code, or with 124 after --timeout.
#[derive(clap::Args)]
pub struct Args {
    /// [default: the workspace image] With this it needs no control repo
    #[arg(long)]
    image: Option<String>,
    /// Start in a throwaway copy of the files of this commit or branch
    #[arg(long, value_name = "REV")]
    files: Option<String>,
    /// Kill it after this long, such as 90s
    #[arg(long, value_name = "TIME")]
    timeout: Option<Span>,
    #[arg(required = true, trailing_var_arg = true)]
    command: Vec<String>,
}

pub fn run(place: &GlobalArgs, args: Args) -> Result<ExitCode> {
    if let [line] = &args.command[..]
        && line.contains([' ', '|', ';'])
        && !line.starts_with('/')
    {
        refuse!(
            "`{line}` would be taken for the name of one program",
            "for a shell line: agentlab exec -- sh -c '{line}'"
        );
    }
    let mut repo_id = String::new();
    let spec = if let (Some(image), None) = (&args.image, &args.files) {
        ExecSpec {
            image: ImageSpec::named(image),
            limits: Limits::from(&Workspace::default()),
            files: None,
            command: args.command,
        }
    } else {
        let mut control = place.open_offline()?;
        let approved = control.trunk()?.approved;
        let repo = &control.repo;
        repo_id.clone_from(&control.home.repo_id);
        let files = match &args.files {
            Some(revision) => {
                let tree = repo.tree_of(repo.resolve(revision)?)?;
                Some(TreeFiles::all(repo.folder(), tree))
            }
            None => None,
        };
        ExecSpec {
            image: image_spec(repo, &approved, args.image.as_deref())?,
            limits: Limits::from(&approved.config.workspace),
            files,
            command: args.command,
        }
    };
    block_on(async {
        let engine = DockerEngine::connect(&repo_id).await?;
        let container = ExecContainer::create(engine, spec, &visit::progress).await?;
        let [interrupt, terminate, hang_up] = [
            SignalKind::interrupt(),
            SignalKind::terminate(),
            SignalKind::hangup(),
        ]
        .map(signal);
        let (mut interrupt, mut terminate, mut hang_up) = (interrupt?, terminate?, hang_up?);
        let timed_out = futures_util::future::OptionFuture::from(
            args.timeout.map(|limit| tokio::time::sleep(limit.0)),
        );
        let code = tokio::select! {
            ended = container.run() => match ended {
                Ok(code) => return Ok(passed_on(code)),
                Err(error) => Err(error),
            },
            Some(()) = timed_out => Ok((aside("agentlab: the command ran out of time"), EXIT_TIMED_OUT).1),
            _ = interrupt.recv() => Ok(130),
            _ = terminate.recv() => Ok(143),
            _ = hang_up.recv() => Ok(129),
        };
        // The engine may be removing it already.
        let _ = container.remove().await;
        code.map(ExitCode::from)
    })
}
