//! Fills in the `${name}` placeholders of a spec.

use std::collections::HashMap;

#[derive(Default)]
pub struct Placeholders(HashMap<&'static str, String>);

impl Placeholders {
    pub fn set(&mut self, name: &'static str, value: impl Into<String>) {
        self.0.insert(name, value.into());
    }

    /// A value is never itself searched for placeholders, so a briefing cannot name the token.
    ///
    /// Templates are constants, so an unknown placeholder is a bug in a spec, and panics.
    pub fn fill(&self, template: &'static str) -> String {
        let mut pieces = template.split("${");
        let mut text = pieces.next().unwrap_or_default().to_owned();
        for piece in pieces {
            let (name, rest) = piece.split_once('}').expect("a placeholder is closed");
            text.push_str(&self.0[name]);
            text.push_str(rest);
        }
        text
    }
}
