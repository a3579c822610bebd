use std::net::{SocketAddr, TcpListener};
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Arc;

use anyhow::Result;

use super::{GlobalArgs, block_on, daemon_log, progress};
use crate::app::daemon_feed::DaemonFeed;
use crate::base::problem::refuse;
use crate::daemon::{self, IfOwned, Options};
use crate::store::secrets::Secrets;
use crate::web::{self, AppState};

/// Run the daemon: start committed tasks, and run what approvals name
///
/// Ctrl-C stops the agents, keeps their work, and waits for any plan that is running.
#[derive(clap::Args)]
pub struct Args {
    /// Exit once nothing more can be done now
    #[arg(long)]
    once: bool,
    /// A file of NAME=value lines with API keys and targets' secrets; may be repeated
    #[arg(long, value_name = "FILE")]
    env_file: Vec<PathBuf>,
    /// Take the ledger from another machine's daemon, which must have stopped
    #[arg(long)]
    take_over: bool,
    /// Wait while another machine's daemon renews its lease, and take over when it stops
    #[arg(long, conflicts_with_all = ["once", "take_over"])]
    standby: bool,
    /// Where to serve the console, the API, /metrics and the webhooks [default: 127.0.0.1:7411, if
    /// that is free; none with --once]
    #[arg(long, value_name = "ADDR")]
    listen: Option<SocketAddr>,
    /// Log one JSON object a line
    #[arg(long)]
    json: bool,
}

impl Args {
    fn if_owned(&self) -> IfOwned {
        if self.standby {
            IfOwned::StandBy
        } else if self.take_over {
            IfOwned::TakeOver
        } else {
            IfOwned::Refuse
        }
    }
}

const USUAL_ADDRESS: &str = "127.0.0.1:7411";

pub fn run(global: &GlobalArgs, args: Args) -> Result<ExitCode> {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    share_one_heap();
    let secrets = Secrets::load(&args.env_file)?;
    let control = global.open_offline()?;
    daemon_log::start(args.json)?;
    // If a daemon is running, that is the error to give, and not that its address is taken.
    let listener = if control.state_dir.daemon_is_running() {
        None
    } else {
        listen(&args)?
    };
    let feed = Arc::new(DaemonFeed::default());
    let web_state = AppState::new(control.state_dir.clone(), secrets.clone(), feed.clone());
    let options = Options {
        once: args.once,
        if_owned: args.if_owned(),
        secrets,
        only_by_hand: false,
        address: listener.as_ref().map(TcpListener::local_addr).transpose()?,
        feed,
    };
    let start_serving = || match listener {
        Some(listener) => serve(listener, web_state),
        None => Ok(()),
    };
    let daemon = daemon::up(control, options, start_serving);
    if args.once && !args.json {
        block_on(progress::during("Working; Ctrl-C stops", daemon))?;
    } else {
        block_on(daemon)?;
    }
    Ok(ExitCode::SUCCESS)
}

fn listen(args: &Args) -> Result<Option<TcpListener>> {
    if let Some(address) = args.listen {
        return match TcpListener::bind(address) {
            Ok(listener) => Ok(Some(listener)),
            Err(error) => refuse!(
                "cannot listen on {address}: {error}",
                "give --listen another address"
            ),
        };
    }
    if args.once {
        return Ok(None);
    }
    let listener = TcpListener::bind(USUAL_ADDRESS).ok();
    if listener.is_none() {
        tracing::warn!("{USUAL_ADDRESS} is taken, so nothing is served; --listen names another");
    }
    Ok(listener)
}

fn serve(listener: TcpListener, state: Arc<AppState>) -> Result<()> {
    let address = listener.local_addr()?;
    tracing::info!("serving the console and /metrics on {address}");
    tracing::info!("`agentlab console` prints a link to sign in with");
    listener.set_nonblocking(true)?;
    let listener = tokio::net::TcpListener::from_std(listener)?;
    tokio::spawn(web::serve(listener, state));
    Ok(())
}

/// By default glibc gives each thread a heap of its own, and keeps what is freed in each of them.
#[cfg(all(target_os = "linux", target_env = "gnu"))]
#[expect(unsafe_code, reason = "the standard library does not wrap this option")]
fn share_one_heap() {
    // SAFETY: it takes two ints, and no other thread has been started.
    unsafe { libc::mallopt(libc::M_ARENA_MAX, 1) };
}
