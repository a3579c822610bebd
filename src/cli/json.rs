//! Prints JSON that is safe on a terminal.

use serde::Serialize;
use serde_json::Value;

use super::terminal::say;
pub use crate::app::report::VERSION;
use crate::base::text;

pub fn print(report: &impl Serialize) {
    say!(
        "{}",
        harmless(&serde_json::to_string_pretty(report).expect("every key is text"))
    );
}

pub fn print_line(report: &impl Serialize) {
    say!(
        "{}",
        harmless(&serde_json::to_string(report).expect("every key is text"))
    );
}

/// An object with the fields of both.
pub fn merge(mut base: Value, more: Value) -> Value {
    if let (Some(base), Value::Object(more)) = (base.as_object_mut(), more) {
        base.extend(more);
    }
    base
}

/// The same JSON, with the characters that would act on a terminal as `\u` escapes.
fn harmless(json: &str) -> String {
    let mut safe = String::with_capacity(json.len());
    for character in json.chars() {
        if character != '\n' && text::deceives(character) {
            safe.extend(
                character
                    .encode_utf16(&mut [0; 2])
                    .iter()
                    .map(|unit| format!("\\u{unit:04x}")),
            );
        } else {
            safe.push(character);
        }
    }
    safe
}
