//! Prints JSON that is safe on a terminal.

use serde::Serialize;

use super::terminal::say;
pub use crate::app::report::VERSION;
use crate::base::text;

pub fn print(report: &impl Serialize) {
    let json = serde_json::to_string_pretty(report).expect("every key is text");
    say!("{}", escape_deceptive(&json));
}

pub fn print_line(report: &impl Serialize) {
    let json = serde_json::to_string(report).expect("every key is text");
    say!("{}", escape_deceptive(&json));
}

/// The same JSON, with the characters that would act on a terminal written as `\u` escapes.
fn escape_deceptive(json: &str) -> String {
    let mut safe = String::with_capacity(json.len());
    for character in json.chars() {
        if character != '\n' && text::deceives(character) {
            for unit in character.encode_utf16(&mut [0; 2]) {
                safe += &format!("\\u{unit:04x}");
            }
        } else {
            safe.push(character);
        }
    }
    safe
}
