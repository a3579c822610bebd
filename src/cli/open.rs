use std::net::Ipv4Addr;
use std::num::NonZeroU16;
use std::process::ExitCode;
use std::sync::Arc;

use anyhow::Context;
use anyhow::Result;
use axum::Router;
use axum::extract::Request;
use axum::http::StatusCode;
use axum::response::IntoResponse;
use tokio::net::TcpListener;

use super::signals::stopping_on_signal;
use super::terminal::{quote, say};
use super::{GlobalArgs, block_on};
use crate::app::open_app::{App, AppOptions, AppSpec};
use crate::base::text;

/// Start the app of a task's branch in a closed container, and serve it to your browser
///
/// It runs until you press Ctrl-C. The config's `app` gives the command and the port, unless you do.
#[derive(clap::Args)]
pub struct Args {
    /// The task's id, or any unique start of it
    id: String,
    /// The port that the app listens on
    #[arg(long, value_name = "N")]
    port: Option<NonZeroU16>,
    /// The port to serve it at, on this machine's loopback [default: any that is free]
    #[arg(long, value_name = "N")]
    local_port: Option<u16>,
    /// The command that starts it
    #[arg(last = true)]
    command: Vec<String>,
}

pub fn run(global: &GlobalArgs, args: Args) -> Result<ExitCode> {
    let (control, board) = global.board_for_task(&args.id)?;
    let command = match &args.command[..] {
        [] => None,
        [shell_line] => Some(shell_line.clone()),
        words => Some(shlex::try_join(words.iter().map(String::as_str))?),
    };
    let options = AppOptions {
        command,
        port: args.port,
    };
    let spec = AppSpec::new(&control, &board, board.find(&args.id)?, options)?;
    block_on(async {
        let local_port = args.local_port.unwrap_or(0);
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, local_port)).await;
        let listener = listener.with_context(|| format!("cannot listen on port {local_port}"))?;
        let app = App::new()?;
        let address = format!(
            "http://{}.localhost:{}/",
            app.label,
            listener.local_addr()?.port()
        );
        say!("The app at {} will be at {address}", spec.head.short());
        say!("Press Ctrl-C to stop it.");
        tokio::spawn(serve(listener, app.clone()));
        let print_line = |line: &str| quote(&text::output(line));
        stopping_on_signal(&app.stop, app.run(spec, &print_line)).await??;
        Ok(ExitCode::SUCCESS)
    })
}

/// Under any other name, such as `localhost`, a browser would send the app the console's cookies.
async fn serve(listener: TcpListener, app: Arc<App>) -> std::io::Result<()> {
    let answer = async move |request: Request| {
        if app.is_host_of(&request) {
            app.answer(request).await
        } else {
            (
                StatusCode::NOT_FOUND,
                "Use the address that `agentlab open` printed.\n",
            )
                .into_response()
        }
    };
    axum::serve(listener, Router::new().fallback(answer)).await
}
