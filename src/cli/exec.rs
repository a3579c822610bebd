use std::process::ExitCode;

use anyhow::Result;
use tokio::signal::unix::{SignalKind, signal};

use super::terminal::aside;
use super::{GlobalArgs, block_on, passed_on, visit};
use crate::base::problem::refuse;
use crate::model::config::Workspace;
use crate::model::values::Span;
use crate::protocol::EXIT_TIMED_OUT;
use crate::runtime::{Engine, ExecContainer, ImageSpec};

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
    let (repo_id, folder, tree, recipe, limits) = match (&args.image, &args.files) {
        (Some(image), None) => (
            String::new(),
            place.folder.clone(),
            None,
            ImageSpec::named(image),
            Workspace::default(),
        ),
        (image, files) => {
            let mut control = place.open_offline()?;
            let (approved, repo) = (control.trunk()?.approved, &control.repo);
            let tree = files
                .as_ref()
                .map(|revision| repo.tree_of(repo.resolve(revision)?))
                .transpose()?;
            let recipe = ImageSpec::of(repo, &approved, image.as_deref())?;
            (
                control.home.repo_id.clone(),
                repo.folder().into(),
                tree,
                recipe,
                approved.config.workspace.clone(),
            )
        }
    };
    block_on(async {
        let engine = Engine::connect(&repo_id).await?;
        let container = ExecContainer::create(
            engine,
            (&folder, tree),
            (&recipe, &limits),
            args.command,
            &visit::progress,
        )
        .await?;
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
