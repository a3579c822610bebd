use std::fs;
use std::io::IsTerminal;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result, ensure};

use super::scratch::Scratch;
use super::terminal::{BOLD, CYAN, GREEN, paint, say};
use super::{block_on, keys};
use crate::git::Repo;
use crate::model::layout::CONFIG;
use crate::runtime::Engine;

/// Run the main job on a scratch repo, with a scripted agent and no API key
#[derive(clap::Args)]
pub struct Args {
    /// Leave the scratch repo and its workspace, to look around in
    #[arg(long)]
    keep: bool,
    /// Then open the console on it, with another task to review, until Ctrl-C
    #[arg(long)]
    console: bool,
}

const TASK: &str = "add-a-disk-alert";

/// The demo runs the real commands, as separate processes, and checks each claim that it makes.
struct Stage {
    scratch: Scratch,
    production: PathBuf,
}

pub fn run(args: Args) -> Result<ExitCode> {
    block_on(Engine::connect(""))?;
    let scratch = tempfile::Builder::new()
        .prefix("agentlab-demo-")
        .disable_cleanup(args.keep)
        .tempdir()?;
    let folder = scratch.path().canonicalize()?;
    let stage = Stage {
        scratch: Scratch::new(&folder, "demo")?,
        production: folder.join("production"),
    };
    stage.build()?;
    let played = stage
        .play(&folder.join("key"))
        .and_then(|()| if args.console { stage.serve() } else { Ok(()) });
    if args.keep {
        stage.say_where();
    } else {
        stage.scratch.remove_containers()?;
    }
    played.map(|()| ExitCode::SUCCESS)
}

impl Stage {
    fn build(&self) -> Result<()> {
        let mount =
            serde_json::to_string(&format!("{}:/srv/monitoring", self.production.display()))?;
        let files = [
            (
                CONFIG,
                include_str!("../../templates/demo/config.yaml").replace("{mount}", &mount),
            ),
            (
                ".devcontainer/Dockerfile",
                include_str!("../../templates/demo/Dockerfile").into(),
            ),
            (
                "scripted-agent.sh",
                include_str!("../../templates/demo/scripted-agent.sh").into(),
            ),
        ];
        fs::create_dir(&self.production)?;
        self.scratch.commit(&files, "Add the scripted agent")
    }

    fn play(&self, key: &Path) -> Result<()> {
        say!(
            "This is the real agentlab on a real engine. Two things are stand-ins: the agent is a shell script,"
        );
        say!(
            "not a model, and production is the folder {}.",
            self.production.display()
        );

        narrate("1. Set up the repo. Its first signed commit is the root of trust.");
        keys::generate(key, false)?;
        self.show(&["agentlab", "init", "--yes", "--key", &key.to_string_lossy()])?;

        narrate("2. Commit a task. The scripted agent works on it in a container with no network.");
        self.show(&["agentlab", "task", "Add a disk alert"])?;
        self.show(&["agentlab", "up", "--once"])?;

        narrate("3. It has returned a branch, with a plan for production.");
        self.show(&["agentlab", "review", TASK])?;

        narrate("4. Merge that branch without signing for it. The daemon refuses to run the plan.");
        self.show(&["git", "merge", "--quiet", &format!("agent/scripted/{TASK}")])?;
        self.show(&["agentlab", "up", "--once"])?;
        ensure!(
            fs::read_dir(&self.production)?.next().is_none(),
            "production changed without an approval"
        );
        say!(
            "\n{}",
            paint(GREEN, "The production folder is still empty.")
        );

        narrate("5. Sign for it. Only now does the plan run.");
        let head = Repo::open(&self.scratch.repo)?.resolve("main")?.short();
        self.show(&["agentlab", "approve", "--trunk", "--yes", "--head", &head])?;
        self.show(&["agentlab", "up", "--once"])?;
        self.show(&["agentlab", "logs", &format!("plans/{TASK}.md")])?;
        let installed = fs::read_to_string(self.production.join("disk.yml"))
            .context("the approved plan did not reach production")?;
        say!(
            "\n{}",
            paint(GREEN, "The production folder now holds disk.yml:")
        );
        super::terminal::quote(&installed);
        self.show(&["agentlab", "status"])?;

        narrate(
            "That is the whole job. For your own repo and a real agent, run `agentlab init` there.",
        );
        Ok(())
    }

    fn serve(&self) -> Result<()> {
        narrate(
            "6. The console. Add tasks there; the scripted agent does the same thing for each.",
        );
        self.show(&["agentlab", "task", "Install the alert again"])?;
        let mut command = self
            .scratch
            .command(&["agentlab", "up", "--listen", "127.0.0.1:0"])?;
        block_on(async {
            // Ctrl-C is passed on to the daemon, and this process outlives that to clean up.
            let mut interrupt =
                tokio::signal::unix::signal(tokio::signal::unix::SignalKind::interrupt())?;
            let mut daemon = command.process_group(0).spawn()?;
            let mut is_open = false;
            while daemon.try_wait()?.is_none() {
                if let Some(link) = (!is_open)
                    .then(|| self.scratch.quietly(&["agentlab", "console"]).ok())
                    .flatten()
                {
                    let link = String::from_utf8(link)?;
                    self.say_where();
                    say!("Open {}\nCtrl-C ends the demo.\n", paint(BOLD, link.trim()));
                    is_open = true;
                    // Without a desktop, the printed link is the way.
                    let _ = std::io::stdout()
                        .is_terminal()
                        .then(|| open::that_detached(link.trim()));
                }
                if tokio::time::timeout(Duration::from_millis(200), interrupt.recv())
                    .await
                    .is_ok()
                {
                    rustix::process::kill_process(
                        rustix::process::Pid::from_child(&daemon),
                        rustix::process::Signal::TERM,
                    )?;
                }
            }
            ensure!(is_open, "the daemon stopped before it served the console");
            Ok(())
        })
    }

    fn say_where(&self) {
        say!(
            "\nTo look around: cd {} && export AGENTLAB_HOME={}",
            self.scratch.repo.display(),
            self.scratch.state.display()
        );
    }

    fn show(&self, argv: &[&str]) -> Result<()> {
        let quoted: Vec<String> = argv
            .iter()
            .map(|word| {
                if word.contains(' ') {
                    format!("\"{word}\"")
                } else {
                    (*word).into()
                }
            })
            .collect();
        say!("\n{}", paint(CYAN, format!("$ {}", quoted.join(" "))));
        ensure!(
            self.scratch.command(argv)?.status()?.success(),
            "the demo stopped at `{}`",
            quoted.join(" ")
        );
        Ok(())
    }
}

fn narrate(line: &str) {
    say!("\n{}", paint(BOLD, line));
}
