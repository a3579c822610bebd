use std::fs;
use std::io::IsTerminal;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use rustix::process::{Pid, Signal, kill_process};
use tokio::signal::unix::{SignalKind, signal};

use super::block_on;
use super::progress::Spinner;
use super::scratch_repo::ScratchRepo;
use super::terminal::{BOLD, CYAN, GREEN, heading, paint, quote, say};
use crate::app::signing_key::{self, Passphrase};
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
const CONSOLE_POLL_INTERVAL: Duration = Duration::from_millis(200);

/// The demo runs the real commands, as separate processes, and checks each claim that it makes.
struct Demo {
    repo: ScratchRepo,
    /// The folder that stands in for production.
    production: PathBuf,
    key: PathBuf,
}

pub fn run(args: Args) -> Result<ExitCode> {
    // Without an engine, the demo should fail before it has made anything.
    block_on(Engine::connect(""))?;
    let temporary = tempfile::Builder::new()
        .prefix("agentlab-demo-")
        .disable_cleanup(args.keep)
        .tempdir()?;
    let demo = Demo::create(&temporary.path().canonicalize()?)?;
    let mut result = demo.play();
    if result.is_ok() && args.console {
        result = demo.serve_console();
    }
    if args.keep {
        demo.print_location();
    } else {
        let _spinner = Spinner::start("Removing the demo's containers");
        demo.repo.remove_containers()?;
    }
    result?;
    Ok(ExitCode::SUCCESS)
}

impl Demo {
    fn create(folder: &Path) -> Result<Self> {
        let demo = Self {
            repo: ScratchRepo::create(folder, "demo")?,
            production: folder.join("production"),
            key: folder.join("key"),
        };
        fs::create_dir(&demo.production)?;
        let mount = format!("{}:/srv/monitoring", demo.production.display());
        let config = include_str!("../../templates/demo/config.yaml")
            .replace("{mount}", &serde_json::to_string(&mount)?);
        let dockerfile = include_str!("../../templates/demo/Dockerfile");
        let agent = include_str!("../../templates/demo/scripted-agent.sh");
        demo.repo.write(CONFIG, &config)?;
        demo.repo.write(".devcontainer/Dockerfile", dockerfile)?;
        demo.repo.write("scripted-agent.sh", agent)?;
        demo.repo.commit_all("Add the scripted agent")?;
        Ok(demo)
    }

    fn play(&self) -> Result<()> {
        say!(
            "This is the real agentlab on a real engine. Two things are stand-ins: the agent is a \
             shell script,\nnot a model, and production is the folder {}.",
            self.production.display()
        );

        heading("1. Set up the repo. Its first signed commit is the root of trust.");
        signing_key::generate(&self.key, Passphrase::None)?;
        let key = self.key.to_string_lossy();
        self.show(&["agentlab", "init", "--yes", "--key", &key])?;

        heading("2. Commit a task. The scripted agent works on it in a container with no network.");
        self.show(&["agentlab", "task", "Add a disk alert"])?;
        self.show(&["agentlab", "up", "--once"])?;

        heading(
            "3. It has returned a branch, with a plan for production and a preview of its effect.",
        );
        self.show(&["agentlab", "review", TASK])?;

        heading("4. Merge that branch without signing for it. The daemon refuses to run the plan.");
        self.show(&["git", "merge", "--quiet", &format!("agent/scripted/{TASK}")])?;
        self.show(&["agentlab", "up", "--once"])?;
        ensure!(
            fs::read_dir(&self.production)?.next().is_none(),
            "production changed without an approval"
        );
        print_result("The production folder is still empty.");

        heading("5. Sign for it. Only now does the plan run, and then the health check.");
        let head = Repo::open(&self.repo.folder)?.resolve("main")?.short();
        self.show(&["agentlab", "approve", "--trunk", "--yes", "--head", &head])?;
        self.show(&["agentlab", "up", "--once"])?;
        self.show(&["agentlab", "logs", &format!("plans/{TASK}.md")])?;
        let installed = fs::read_to_string(self.production.join("disk.yml"))
            .context("the approved plan did not reach production")?;
        print_result("The production folder now holds disk.yml:");
        quote(&installed);
        self.show(&["agentlab", "status"])?;

        heading(
            "That is the whole job. For your own repo and a real agent, run `agentlab init` there.",
        );
        Ok(())
    }

    fn serve_console(&self) -> Result<()> {
        heading(
            "6. The console. Add tasks there; the scripted agent does the same thing for each.",
        );
        self.show(&["agentlab", "task", "Install the alert again"])?;
        let mut up = self
            .repo
            .command(&["agentlab", "up", "--listen", "127.0.0.1:0"])?;
        block_on(async {
            // Ctrl-C is passed on to the daemon, and this process outlives it to clean up.
            let mut interrupt = signal(SignalKind::interrupt())?;
            let mut daemon = up.process_group(0).spawn()?;
            let mut is_open = false;
            while daemon.try_wait()?.is_none() {
                if !is_open && let Ok(link) = self.repo.output_of(&["agentlab", "console"]) {
                    self.open_console(String::from_utf8(link)?.trim());
                    is_open = true;
                }
                let interrupted = tokio::time::timeout(CONSOLE_POLL_INTERVAL, interrupt.recv());
                if interrupted.await.is_ok() {
                    kill_process(Pid::from_child(&daemon), Signal::TERM)?;
                }
            }
            ensure!(is_open, "the daemon stopped before it served the console");
            Ok(())
        })
    }

    fn open_console(&self, link: &str) {
        self.print_location();
        say!("Open {}\nCtrl-C ends the demo.\n", paint(BOLD, link));
        if std::io::stdout().is_terminal() {
            // This fails without a desktop, and the person then uses the printed link.
            let _ = open::that_detached(link);
        }
    }

    fn print_location(&self) {
        say!(
            "\nTo look around: cd {} && export AGENTLAB_HOME={}",
            self.repo.folder.display(),
            self.repo.state.display()
        );
    }

    /// Prints a command as a person would type it, and runs it.
    fn show(&self, argv: &[&str]) -> Result<()> {
        let mut words = Vec::new();
        for word in argv {
            if word.contains(' ') {
                words.push(format!("\"{word}\""));
            } else {
                words.push(word.to_string());
            }
        }
        let line = words.join(" ");
        say!("\n{}", paint(CYAN, format!("$ {line}")));
        let status = self.repo.command(argv)?.status()?;
        ensure!(status.success(), "the demo stopped at `{line}`");
        Ok(())
    }
}

fn print_result(result: &str) {
    say!("\n{}", paint(GREEN, result));
}
