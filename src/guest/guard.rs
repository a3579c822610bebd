//! The hook that a vendor's CLI runs before each tool call.

use std::io::{self, Write};
use std::time::Duration;

use anyhow::Result;

use crate::broker_client::{Request, Response};
use crate::login;
use crate::protocol::GUARD_PATH;

/// This is well within the CLIs' own timeout for a hook, after which two of them allow the call.
const TIMEOUT: Duration = Duration::from_secs(10);
/// All three CLIs take this exit code as a denial.
const EXIT_DENIED: u8 = 2;

/// Asks the host whether the tool call on stdin may be made, and returns the hook's exit code.
///
/// Whatever goes wrong, the call is denied.
pub fn run() -> u8 {
    let reason = match ask_host() {
        Ok(response) if response.status == 200 => return 0,
        Ok(response) => response.body,
        Err(error) => {
            format!("agentlab: the guard could not be asked ({error:#}), so this call is denied")
        }
    };
    let _ = writeln!(io::stderr(), "{reason}");
    EXIT_DENIED
}

fn ask_host() -> Result<Response> {
    let tool_call = io::read_to_string(io::stdin())?;
    login::seal::request()?;
    let request = Request {
        method: "POST",
        target: GUARD_PATH,
        body: &tool_call,
        timeout: Some(TIMEOUT),
        ..Request::default()
    };
    request.send()
}
