//! The models that the tested version of each CLI asks for when it is given a short name, or none.

use crate::model::config::Kind;

/// The empty name stands for an agent with no `model`. Gemini CLI may choose Flash for a small task where it
/// is not told which.
const ALIASES: [(Kind, &str, &str); 13] = [
    (Kind::Claude, "", "claude-opus-5-6"),
    (Kind::Claude, "default", "claude-opus-5-6"),
    (Kind::Claude, "fable", "claude-fable-5-2"),
    (Kind::Claude, "haiku", "claude-haiku-5-5"),
    (Kind::Claude, "opus", "claude-opus-5-6"),
    (Kind::Claude, "opusplan", "claude-sonnet-5-6"),
    (Kind::Claude, "sonnet", "claude-sonnet-5-6"),
    (Kind::Codex, "", "gpt-6.3-astra"),
    (Kind::Gemini, "", "gemini-3.1-pro-preview-customtools"),
    (Kind::Gemini, "auto", "gemini-3.1-pro-preview-customtools"),
    (Kind::Gemini, "flash", "gemini-3.8-flash"),
    (Kind::Gemini, "flash-lite", "gemini-3.5-flash-lite"),
    (Kind::Gemini, "pro", "gemini-3.1-pro-preview-customtools"),
];

/// `None`: the CLI sends the name as it is.
pub fn resolve(kind: Kind, model: Option<&str>) -> Option<&str> {
    let name = model.unwrap_or_default();
    // Claude Code takes this suffix as a request for a long context.
    let bare = if kind == Kind::Claude {
        name.strip_suffix("[1m]")
    } else {
        None
    };
    let alias = bare.unwrap_or(name);
    let row = ALIASES
        .iter()
        .find(|(known_kind, known, _)| *known_kind == kind && *known == alias);
    row.map(|(.., resolved)| *resolved).or(bare)
}
