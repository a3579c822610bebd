use std::fmt;
use std::net::{SocketAddr, TcpListener};
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Arc;

use anyhow::Result;
use tracing::{Event, Level, Subscriber};
use tracing_subscriber::filter::Targets;
use tracing_subscriber::fmt::format::Writer;
use tracing_subscriber::fmt::{FmtContext, FormatEvent, FormatFields};
use tracing_subscriber::layer::SubscriberExt;
use tracing_subscriber::registry::LookupSpan;

use super::terminal::{DIM, YELLOW, local_time, paint};
use super::{GlobalArgs, block_on};
use crate::app::daemon_feed::DaemonFeed;
use crate::base::clock;
use crate::base::problem::problem;
use crate::daemon::{self, Options};
use crate::store::mask::DAEMON_LOG;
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
    /// Where to serve the console, the API, /metrics and the webhooks [default: 127.0.0.1:7411, if that is free; none with --once]
    #[arg(long, value_name = "ADDR")]
    listen: Option<SocketAddr>,
    /// Log one JSON object a line
    #[arg(long)]
    json: bool,
}

const USUAL_ADDRESS: &str = "127.0.0.1:7411";

pub fn run(place: &GlobalArgs, args: Args) -> Result<ExitCode> {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    share_one_heap();
    let (secrets, control) = (Secrets::load(&args.env_file)?, place.open_offline()?);
    let lines = tracing_subscriber::fmt::layer()
        .event_format(Line { is_json: args.json })
        .log_internal_errors(false)
        .with_writer(anstream::stderr);
    // Only agentlab's own events: a library's could hold a header or an address with a key in it.
    let ours = Targets::new().with_target("agentlab", Level::INFO);
    tracing::subscriber::set_global_default(tracing_subscriber::registry().with(lines).with(ours))?;
    let listener = match args.listen {
        _ if control.home.daemon_is_running() => None,
        Some(address) => Some(TcpListener::bind(address).map_err(|error| {
            problem(
                format!("cannot listen on {address}: {error}"),
                "give --listen another address",
            )
        })?),
        None if args.once => None,
        None => TcpListener::bind(USUAL_ADDRESS)
            .inspect_err(|_| {
                tracing::warn!(
                    "{USUAL_ADDRESS} is taken, so nothing is served; --listen names another"
                )
            })
            .ok(),
    };
    let feed = Arc::new(DaemonFeed::default());
    let web_state = AppState::new(control.home.clone(), secrets.clone(), feed.clone());
    let options = Options {
        once: args.once,
        take_over: args.take_over,
        secrets,
        only_by_hand: false,
        address: listener.as_ref().map(TcpListener::local_addr).transpose()?,
        feed,
    };
    let start_serving = || match listener {
        Some(listener) => serve(listener, web_state),
        None => Ok(()),
    };
    block_on(daemon::up(control, options, start_serving))?;
    Ok(ExitCode::SUCCESS)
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

/// By default glibc gives each thread a heap of its own, and keeps what is freed in every one of them.
#[cfg(all(target_os = "linux", target_env = "gnu"))]
#[expect(unsafe_code, reason = "the standard library does not wrap this option")]
fn share_one_heap() {
    // SAFETY: it takes two ints, and no other thread has been started.
    unsafe { libc::mallopt(libc::M_ARENA_MAX, 1) };
}

/// The time, then the message on one line, whatever an agent or an image put in it.
struct Line {
    is_json: bool,
}

impl<S: Subscriber + for<'a> LookupSpan<'a>, N: for<'a> FormatFields<'a> + 'static>
    FormatEvent<S, N> for Line
{
    fn format_event(
        &self,
        context: &FmtContext<'_, S, N>,
        mut writer: Writer<'_>,
        event: &Event<'_>,
    ) -> fmt::Result {
        let mut message = String::new();
        context.format_fields(Writer::new(&mut message), event)?;
        let message = DAEMON_LOG.lock().apply(&message);
        if self.is_json {
            let level = event.metadata().level().as_str().to_lowercase();
            return writeln!(
                writer,
                "{}",
                serde_json::json!({"at": clock::now(), "level": level, "message": crate::base::text::line(&message)})
            );
        }
        let (label, style) = if *event.metadata().level() < Level::INFO {
            ("warning: ", YELLOW)
        } else {
            ("", anstyle::Style::new())
        };
        writeln!(
            writer,
            "{} {}",
            paint(DIM, local_time(clock::now(), "%m-%d %H:%M:%S")),
            paint(style, format!("{label}{message}"))
        )
    }
}
