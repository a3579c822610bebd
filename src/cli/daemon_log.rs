//! Writes the daemon's log to standard error, redacted, as text or as JSON.

use std::fmt;

use anyhow::Result;
use tracing::{Event, Level, Subscriber};
use tracing_subscriber::filter::Targets;
use tracing_subscriber::fmt::format::Writer;
use tracing_subscriber::fmt::{FmtContext, FormatEvent, FormatFields};
use tracing_subscriber::layer::SubscriberExt;
use tracing_subscriber::registry::LookupSpan;

use super::progress::LogWriter;
use super::terminal::{DIM, YELLOW, local_time, paint};
use crate::base::{clock, text};
use crate::store::mask::DAEMON_LOG;

pub fn start(is_json: bool) -> Result<()> {
    let lines = tracing_subscriber::fmt::layer()
        .event_format(LogFormat { is_json })
        .log_internal_errors(false)
        .with_writer(|| LogWriter);
    // A library's events are left out, since one could hold a header or an address with a key.
    let ours = Targets::new().with_target("agentlab", Level::INFO);
    let subscriber = tracing_subscriber::registry().with(lines).with(ours);
    Ok(tracing::subscriber::set_global_default(subscriber)?)
}

/// The time, then the message on one line, whatever an agent or an image put in it.
struct LogFormat {
    is_json: bool,
}

impl<S, N> FormatEvent<S, N> for LogFormat
where
    S: Subscriber + for<'a> LookupSpan<'a>,
    N: for<'a> FormatFields<'a> + 'static,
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
        let level = *event.metadata().level();
        let now = clock::now();
        if self.is_json {
            let entry = serde_json::json!({
                "at": now,
                "level": level.as_str().to_lowercase(),
                "message": text::line(&message),
            });
            return writeln!(writer, "{entry}");
        }
        let time = paint(DIM, local_time(now, "%m-%d %H:%M:%S"));
        let message = match level {
            Level::ERROR | Level::WARN => paint(YELLOW, format!("warning: {message}")),
            _ => text::line(&message),
        };
        writeln!(writer, "{time} {message}")
    }
}
