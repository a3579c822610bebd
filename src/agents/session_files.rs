//! Mends the files in which a CLI has recorded its session, before they are kept.

use serde_json::Value;

use super::cli_of;
use crate::model::config::Agent;

/// Gemini CLI takes a turn that was stopped or that failed out of its session, and a whole run is
/// one turn. This leaves out that last instruction, so that the next run remembers the work.
pub fn without_last_rewind<'a>(agent: &Agent, file: &'a str) -> &'a str {
    if cli_of(agent).is_none_or(|cli| cli.program != "gemini") {
        return file;
    }
    let mut length = file.len();
    for line in file.split_inclusive('\n').rev() {
        length -= line.len();
        let record: Value = serde_json::from_str(line).unwrap_or_default();
        if record.get("$rewindTo").is_some() {
            return &file[..length];
        }
        if record.get("$set").is_none() {
            break;
        }
    }
    file
}
